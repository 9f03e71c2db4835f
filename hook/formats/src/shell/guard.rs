//! Bounds on what is handed to the parser, which recurses and backtracks without any of its own.

use brush_parser::Token;

const MAX_SUBSTITUTIONS: usize = 400;
const MAX_OPENERS_IN_A_WORD: usize = 8;
const MAX_NESTING: usize = 16;
const MAX_PARENTHESES: usize = 5;
const MAX_TEST_TOKENS: usize = 100;
const MAX_TOKENS: usize = 40_000;

/// How many `$(`, `${` and `$[` there are that may hold another.
fn substitutions(text: &str) -> usize {
    let nests = |rest: &&str| {
        let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && !"_@*:-/. ".contains(c));
        !end.is_some_and(|end| rest[end..].starts_with(['}', ')']))
    };
    text.split('$')
        .skip(1)
        .filter_map(|rest| rest.strip_prefix(['(', '{', '[']))
        .filter(nests)
        .count()
}

pub fn admits_text(text: &str) -> bool {
    text.len() <= super::MAX_SCRIPT && substitutions(text) <= MAX_SUBSTITUTIONS
}

pub fn admits_word(word: &str) -> bool {
    let brackets = word.bytes().filter(|byte| b"([".contains(byte)).count();
    let plain_braces = word.split('{').skip(1).filter(|rest| !rest.contains('}')).count();
    !word.contains(['$', '`']) || brackets + plain_braces <= MAX_OPENERS_IN_A_WORD
}

pub fn admits_tokens(tokens: &[Token]) -> bool {
    let (mut closers, mut in_arguments, mut may_close, mut in_test) = (Vec::new(), false, true, 0);
    for token in tokens {
        let text = token.to_str();
        // The parser unwraps a descriptor's number.
        let is_long_number = text.len() > 9 && text.bytes().all(|byte| byte.is_ascii_digit());
        let closer = match (token, text) {
            (Token::Operator(..), "(") => Some(")"),
            (Token::Operator(..), _) => None,
            _ if in_arguments => None,
            (_, "coproc") => return false,
            (_, "if") => Some("fi"),
            (_, "case") => Some("esac"),
            (_, "while" | "until" | "for" | "select") => Some("done"),
            (_, "{") => Some("}"),
            (_, "[[") => Some("]]"),
            _ => None,
        };
        let closes = closers.last() == Some(&text) && (may_close || matches!(text, ")" | "]]"));
        if closes {
            closers.pop();
        }
        closers.extend(closer);
        in_test = if closers.contains(&"]]") { in_test + 1 } else { 0 };
        let is_operator = matches!(token, Token::Operator(..));
        may_close = closes || (is_operator && !text.contains(['<', '>']));
        let leads =
            matches!(text, "then" | "else" | "elif" | "do" | "!" | "time" | "-p" | "function");
        // After a name that may be a function's or a loop's, a compound command can still follow.
        in_arguments = !is_operator
            && (in_arguments
                || (closer.is_none()
                    && !closes
                    && !leads
                    && !text.chars().all(|c| c.is_alphanumeric() || "_-:.".contains(c))));
        let parentheses = closers.iter().filter(|closer| **closer == ")").count();
        if is_long_number
            || closers.len() > MAX_NESTING
            || parentheses > MAX_PARENTHESES
            || in_test > MAX_TEST_TOKENS
        {
            return false;
        }
    }
    tokens.len() <= MAX_TOKENS
}
