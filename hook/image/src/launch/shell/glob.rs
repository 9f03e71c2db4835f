//! Text with wildcards, as in `case` and in file names.

use crate::launch::UNKNOWN;
use std::fmt;

/// Matching takes the product of the two lengths.
const MAX_WORK: usize = 1 << 14;

/// Each character, with whether it was quoted.
#[derive(Default, Clone)]
pub struct Glob(pub Vec<(char, bool)>);

impl Glob {
    pub fn has_wildcards(&self) -> bool {
        let has =
            |wanted: &str| self.0.iter().any(|(c, is_quoted)| !is_quoted && wanted.contains(*c));
        has("*?") || (has("[") && has("]"))
    }

    pub fn components(&self) -> impl Iterator<Item = Self> {
        self.0.split(|(c, _)| *c == '/').map(|part| Self(part.to_vec()))
    }

    /// `None` if that cannot be told.
    pub fn fits(&self, text: &str) -> Option<bool> {
        if self.0 == [('*', false)] {
            return Some(true);
        }
        let is_unread =
            |(c, is_quoted): &(char, bool)| *c == UNKNOWN || (!is_quoted && "[(".contains(*c));
        if text.contains(UNKNOWN)
            || self.0.iter().any(is_unread)
            || text.len() * self.0.len() > MAX_WORK
        {
            return None;
        }
        // Which beginnings of the text the pattern so far can match.
        let text: Vec<_> = text.chars().collect();
        let mut reached = vec![false; text.len() + 1];
        reached[0] = true;
        for wanted in &self.0 {
            if *wanted == ('*', false) {
                (1..reached.len()).for_each(|end| reached[end] |= reached[end - 1]);
                continue;
            }
            for end in (1..reached.len()).rev() {
                reached[end] =
                    reached[end - 1] && (*wanted == ('?', false) || wanted.0 == text[end - 1]);
            }
            reached[0] = false;
        }
        reached.last().copied()
    }

    /// The text without the part at its start or its end that the pattern matches.
    pub fn cut(&self, text: &str, at_start: bool, longest: bool) -> Option<String> {
        (text.len() * text.len() * self.0.len() <= 16 * MAX_WORK).then_some(())?;
        let mut places: Vec<_> =
            text.char_indices().map(|(place, _)| place).chain([text.len()]).collect();
        if at_start == longest {
            places.reverse();
        }
        for (head, tail) in places.into_iter().map(|place| text.split_at(place)) {
            let (matched, kept) = if at_start { (head, tail) } else { (tail, head) };
            if self.fits(matched)? {
                return (!text.contains(UNKNOWN)).then(|| kept.to_owned());
            }
        }
        Some(text.to_owned())
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(c, _)| fmt::Write::write_char(f, *c))
    }
}
