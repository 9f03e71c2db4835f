//! From a word's text to its pieces.

use super::lower::{Lowering, options};
use super::{Node, Operation, Parameter, Part, Piece, Word, guard};
use brush_parser::word::{
    self, ParameterExpr, ParameterTestType, SpecialParameter, WordPiece, WordPieceWithSource,
};

impl Lowering {
    pub fn word(&self, text: &str) -> Word {
        let only = |is_quoted, part| vec![Piece { is_quoted, part }];
        if let Some(rest) =
            text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'))
        {
            let home = Part::Parameter(Parameter::Named("HOME".into()), Operation::None);
            return [only(true, home), self.word(rest)].concat();
        }
        if !text.contains(['$', '`', '\'', '"', '\\']) {
            // Braces with a comma or a range in them make several words.
            let has_braces = text.contains('{') && (text.contains(',') || text.contains(".."));
            return only(false, if has_braces { Part::Unknown } else { Part::Text(text.into()) });
        }
        let is_safe = guard::admits_word(text) && self.may_parse_word();
        let Some(pieces) = is_safe.then(|| word::parse(text, &options()).ok()).flatten() else {
            return only(false, Part::Unknown);
        };
        let mut word = Word::new();
        self.add_pieces(pieces, false, &mut word);
        word
    }

    fn add_pieces(&self, pieces: Vec<WordPieceWithSource>, in_quotes: bool, word: &mut Word) {
        for WordPieceWithSource { piece, .. } in pieces {
            let (is_quoted, part) = match piece {
                WordPiece::Text(text) => (in_quotes, Part::Text(text)),
                WordPiece::SingleQuotedText(text) => (true, Part::Text(text)),
                WordPiece::EscapeSequence(text) => {
                    (true, Part::Text(text.strip_prefix('\\').unwrap_or(&text).replace('\n', "")))
                }
                WordPiece::DoubleQuotedSequence(inner) if inner.is_empty() => {
                    (true, Part::Text(String::new()))
                }
                WordPiece::DoubleQuotedSequence(inner) => {
                    self.add_pieces(inner, true, word);
                    continue;
                }
                WordPiece::CommandSubstitution(text)
                | WordPiece::BackquotedCommandSubstitution(text) => {
                    (in_quotes, Part::Command(self.script(&text).unwrap_or(Node::Unknown)))
                }
                WordPiece::ParameterExpansion(expression) => {
                    (in_quotes, self.expansion(expression).unwrap_or(Part::Unknown))
                }
                _ => (true, Part::Unknown),
            };
            word.push(Piece { is_quoted, part });
        }
    }

    fn expansion(&self, expression: ParameterExpr) -> Option<Part> {
        use ParameterExpr::*;
        let word = |text: Option<String>| self.word(&text.unwrap_or_default());
        let or_empty = |test| matches!(test, ParameterTestType::UnsetOrNull);
        let (parameter, indirect, operation) = match expression {
            Parameter { parameter, indirect }
            | IndicateErrorIfNullOrUnset { parameter, indirect, .. } => {
                (parameter, indirect, Operation::None)
            }
            UseDefaultValues { parameter, indirect, test_type, default_value } => (
                parameter,
                indirect,
                Operation::Default {
                    empty_is_unset: or_empty(test_type),
                    word: word(default_value),
                },
            ),
            AssignDefaultValues { parameter, indirect, test_type, default_value } => (
                parameter,
                indirect,
                Operation::Assign {
                    empty_is_unset: or_empty(test_type),
                    word: word(default_value),
                },
            ),
            UseAlternativeValue { parameter, indirect, test_type, alternative_value } => (
                parameter,
                indirect,
                Operation::Alternative {
                    empty_is_unset: or_empty(test_type),
                    word: word(alternative_value),
                },
            ),
            RemoveSmallestPrefixPattern { parameter, indirect, pattern } => (
                parameter,
                indirect,
                Operation::CutPrefix { longest: false, pattern: word(pattern) },
            ),
            RemoveLargestPrefixPattern { parameter, indirect, pattern } => (
                parameter,
                indirect,
                Operation::CutPrefix { longest: true, pattern: word(pattern) },
            ),
            RemoveSmallestSuffixPattern { parameter, indirect, pattern } => (
                parameter,
                indirect,
                Operation::CutSuffix { longest: false, pattern: word(pattern) },
            ),
            RemoveLargestSuffixPattern { parameter, indirect, pattern } => (
                parameter,
                indirect,
                Operation::CutSuffix { longest: true, pattern: word(pattern) },
            ),
            Substring { parameter, indirect, offset, length } => {
                let length = length.map(|length| length.value.trim().parse()).transpose().ok()?;
                (parameter, indirect, Operation::Slice(offset.value.trim().parse().ok()?, length))
            }
            _ => return None,
        };
        Some(Part::Parameter(known(parameter).filter(|_| !indirect)?, operation))
    }
}

fn known(parameter: word::Parameter) -> Option<Parameter> {
    use word::Parameter::*;
    Some(match parameter {
        Named(name) => Parameter::Named(name),
        NamedWithIndex { name, index } if index == "0" => Parameter::Named(name),
        NamedWithAllIndices { name, concatenate } => {
            Parameter::All { array: Some(name), is_joined: concatenate }
        }
        Positional(number) => Parameter::Position(number as usize),
        Special(SpecialParameter::ShellName) => Parameter::Position(0),
        Special(SpecialParameter::AllPositionalParameters { concatenate }) => {
            Parameter::All { array: None, is_joined: concatenate }
        }
        Special(SpecialParameter::PositionalParameterCount) => Parameter::Count,
        Special(SpecialParameter::LastExitStatus) => Parameter::Status,
        _ => return None,
    })
}
