//! Turns words into text: parameters, command substitutions, splitting and wildcards.

use super::glob::Glob;
use super::state::{ELEMENT, MAX_VALUE, State};
use super::test::is_empty;
use crate::launch::{Ending, Follower, Status, UNKNOWN};
use cudagate_formats::shell::{Node, Operation, Parameter, Part, Word};

const MAX_FIELDS: usize = 1024;

pub(super) struct Expansion<'a, 'f> {
    follower: &'a mut Follower<'f>,
    pub state: &'a mut State,
    /// Which output to take of the first substitution that has several, and of how many at most.
    choice: (usize, usize),
    /// How many that one has.
    pub variants: usize,
    /// Of the last substitution.
    pub status: Status,
}

/// The fields of one word, as they grow.
#[derive(Default)]
struct Fields {
    done: Vec<Glob>,
    /// Absent until there is something, since an empty unquoted value makes no field.
    current: Option<Glob>,
    length: usize,
}

impl Fields {
    fn push(&mut self, text: &str, is_quoted: bool) {
        self.length += text.len() + 1;
        if is_quoted || !text.is_empty() {
            self.current.get_or_insert_default().0.extend(text.chars().map(|c| (c, is_quoted)));
        }
    }

    fn end(&mut self) {
        self.done.extend(self.current.take());
    }

    fn push_values(&mut self, values: &[String], is_quoted: bool, splits: bool) {
        for (index, value) in values.iter().enumerate() {
            let parts: Vec<_> = if splits && !is_quoted {
                value.split([' ', '\t', '\n']).collect()
            } else {
                vec![value]
            };
            for (place, part) in parts.into_iter().enumerate() {
                match index + place {
                    0 => {}
                    _ if splits => self.end(),
                    _ => self.push(" ", true),
                }
                self.push(part, is_quoted);
            }
        }
    }
}

impl<'f> Follower<'f> {
    pub(super) fn fields(&mut self, words: &[Word], state: &mut State) -> Vec<String> {
        let (mut expansion, mut fields) = (Expansion::choosing(self, state, 0, 1), Vec::new());
        words.iter().for_each(|word| expansion.add_fields(word, &mut fields));
        fields
    }

    pub(super) fn text(&mut self, word: &Word, state: &mut State) -> String {
        self.pattern(word, state).to_string()
    }

    pub(super) fn pattern(&mut self, word: &Word, state: &mut State) -> Glob {
        Expansion::choosing(self, state, 0, 1).pattern(word)
    }
}

impl<'a, 'f> Expansion<'a, 'f> {
    pub fn choosing(
        follower: &'a mut Follower<'f>,
        state: &'a mut State,
        variant: usize,
        most: usize,
    ) -> Self {
        Self { follower, state, choice: (variant, most), variants: 0, status: Status::Success }
    }

    pub fn add_fields(&mut self, word: &Word, all: &mut Vec<String>) {
        for field in self.expand(word, true) {
            let matches =
                field.has_wildcards().then(|| self.follower.glob(&field, self.state)).flatten();
            all.extend(matches.unwrap_or_else(|| vec![field.to_string()]));
        }
        if all.len() > MAX_FIELDS {
            all.splice(MAX_FIELDS / 16.., [UNKNOWN.into()]);
        }
    }

    pub fn text(&mut self, word: &Word) -> String {
        self.pattern(word).to_string()
    }

    fn pattern(&mut self, word: &Word) -> Glob {
        self.expand(word, false).pop().unwrap_or_default()
    }

    fn expand(&mut self, word: &Word, splits: bool) -> Vec<Glob> {
        let mut fields = Fields::default();
        for piece in word {
            let before = fields.length;
            match &piece.part {
                Part::Text(text) => fields.push(text, piece.is_quoted),
                Part::Command(node) => {
                    fields.push_values(&[self.substitute(node)], piece.is_quoted, splits)
                }
                Part::Parameter(parameter, operation) => {
                    let mut values = self
                        .parameter(parameter, operation)
                        .unwrap_or_else(|| vec![UNKNOWN.into()]);
                    if matches!(parameter, Parameter::All { is_joined: true, .. }) {
                        values = vec![values.join(" ")];
                    }
                    fields.push_values(&values, piece.is_quoted, splits);
                }
                Part::Assignment(_) | Part::Unknown => fields.push(&UNKNOWN.to_string(), true),
            }
            if fields.length > 4 * MAX_VALUE || !self.follower.proceed(8 * (fields.length - before))
            {
                return vec![Glob(vec![(UNKNOWN, true)])];
            }
        }
        fields.end();
        fields.done
    }

    /// `None` if it is not set.
    fn values(&self, parameter: &Parameter) -> Option<Vec<String>> {
        let state = &*self.state;
        let is_vague = |count: usize| {
            state.arguments.iter().take(count).skip(1).any(|word| *word == UNKNOWN.to_string())
        };
        let elements = |name: &str| {
            let value = state.get(name)?;
            Some(
                value
                    .split(ELEMENT)
                    .skip(usize::from(value.starts_with(ELEMENT)))
                    .map(str::to_owned)
                    .collect::<Vec<_>>(),
            )
        };
        let one = match parameter {
            Parameter::All { array: None, .. } => return Some(state.arguments[1..].to_vec()),
            Parameter::All { array: Some(name), .. } => {
                return Some(elements(name).filter(|all| *all != [""]).unwrap_or_default());
            }
            Parameter::Named(name) => elements(name)?.swap_remove(0),
            Parameter::Position(number) if is_vague(*number) => UNKNOWN.into(),
            Parameter::Position(number) => state.arguments.get(*number)?.clone(),
            Parameter::Count if !is_vague(usize::MAX) => (state.arguments.len() - 1).to_string(),
            Parameter::Status if state.ending.status == Status::Success => "0".into(),
            Parameter::Count | Parameter::Status => UNKNOWN.into(),
        };
        Some(vec![one])
    }

    /// `None` if it is not known.
    fn parameter(&mut self, parameter: &Parameter, operation: &Operation) -> Option<Vec<String>> {
        let values = self.values(parameter);
        let text = values.as_ref().map(|values| values.join(" "));
        let is_unset = |or_empty: bool| match &text {
            None => Some(true),
            Some(text) => {
                is_empty(text).map(|empty| empty && (or_empty || values == Some(Vec::new())))
            }
        };
        let one = match operation {
            Operation::Default { empty_is_unset, word } if is_unset(*empty_is_unset)? => {
                self.text(word)
            }
            Operation::Assign { empty_is_unset, word } if is_unset(*empty_is_unset)? => {
                let value = self.text(word);
                if let Parameter::Named(name) = parameter {
                    self.state.set(name, value.clone());
                }
                value
            }
            Operation::Alternative { empty_is_unset, .. } if is_unset(*empty_is_unset)? => {
                String::new()
            }
            Operation::Alternative { word, .. } => self.text(word),
            Operation::CutPrefix { longest, pattern: word } => {
                self.pattern(word).cut(&text.unwrap_or_default(), true, *longest)?
            }
            Operation::CutSuffix { longest, pattern: word } => {
                self.pattern(word).cut(&text.unwrap_or_default(), false, *longest)?
            }
            Operation::Slice(..) if text.as_ref().is_some_and(|text| text.contains(UNKNOWN)) => {
                return None;
            }
            Operation::Slice(from, length) => {
                let length = length.unwrap_or(usize::MAX);
                return Some(match parameter {
                    Parameter::All { array: None, .. } => {
                        self.state.arguments.iter().skip(*from).take(length).cloned().collect()
                    }
                    Parameter::All { .. } => values?.into_iter().skip(*from).take(length).collect(),
                    _ => vec![text.unwrap_or_default().chars().skip(*from).take(length).collect()],
                });
            }
            _ => return Some(values.unwrap_or_else(|| vec![String::new()])),
        };
        Some(vec![one])
    }

    fn substitute(&mut self, node: &Node) -> String {
        let inside = State {
            output: Some(String::new()),
            exits_on_failure: false,
            ending: Ending::default(),
            ..self.state.clone()
        };
        self.follower.tolerance += 1;
        let ends = self.follower.run(node, inside);
        self.follower.tolerance -= 1;
        let mut outputs: Vec<_> = ends
            .iter()
            .map(|end| end.output.as_deref().unwrap_or("").trim_end_matches('\n').to_owned())
            .collect();
        outputs.sort();
        outputs.dedup();
        self.status = Follower::conclude(ends).status;
        let (variant, most) = self.choice;
        match outputs.len() {
            1 => outputs.remove(0),
            count if count <= most && self.variants == 0 && variant < count => {
                self.variants = count;
                outputs.remove(variant)
            }
            _ => UNKNOWN.into(),
        }
    }
}
