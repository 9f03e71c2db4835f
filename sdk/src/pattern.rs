//! Wildcard patterns for names.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

/// Text in which `*` stands for any run of characters, slashes included. It matches whole names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern(String);

impl Pattern {
    pub fn new(pattern: impl Into<String>) -> Self {
        Self(pattern.into())
    }

    pub fn matches(&self, text: &str) -> bool {
        let mut pieces = self.0.split('*');
        let Some(mut rest) = text.strip_prefix(pieces.next().unwrap_or("")) else {
            return false;
        };
        let Some(last) = pieces.next_back() else {
            return rest.is_empty();
        };
        for piece in pieces {
            match rest.split_once(piece) {
                Some((_, after)) => rest = after,
                None => return false,
            }
        }
        rest.ends_with(last)
    }

    pub fn matches_ignoring_case(&self, text: &str) -> bool {
        Self(self.0.to_ascii_lowercase()).matches(&text.to_ascii_lowercase())
    }
}

impl FromStr for Pattern {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self::new(text))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

as_text!(Pattern, "Text in which * stands for any run of characters");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stars_match_runs_and_the_rest_matches_whole() {
        let matches = |pattern, text| Pattern::new(pattern).matches(text);
        assert!(matches("*", "") && matches("a*c*e", "abcde") && matches("reg/*", "reg/a/b:1"));
        assert!(!matches("a", "ab") && !matches("ab*ba", "aba") && !matches("*b", "ba"));
    }
}
