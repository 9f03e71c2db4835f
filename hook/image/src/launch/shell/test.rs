//! `test`, `[` and `[[`.

use super::state::State;
use crate::launch::{Follower, Status, UNKNOWN};
use cudagate_formats::shell::Word;

fn status(holds: Option<bool>) -> Status {
    holds.map_or(Status::Unknown, |holds| if holds { Status::Success } else { Status::Failure })
}

pub fn is_empty(text: &str) -> Option<bool> {
    (text.is_empty() || text.chars().any(|c| c != UNKNOWN)).then_some(text.is_empty())
}

fn compare(left: &str, operator: &str, right: &str) -> Option<bool> {
    if left.contains(UNKNOWN) || right.contains(UNKNOWN) {
        return None;
    }
    let order = || Some(left.trim().parse::<i64>().ok()?.cmp(&right.trim().parse().ok()?));
    Some(match operator {
        "=" | "==" => left == right,
        "!=" => left != right,
        "-eq" => order()?.is_eq(),
        "-ne" => order()?.is_ne(),
        "-lt" => order()?.is_lt(),
        "-le" => order()?.is_le(),
        "-gt" => order()?.is_gt(),
        "-ge" => order()?.is_ge(),
        _ => return None,
    })
}

impl Follower<'_> {
    pub(super) fn test(&mut self, words: &[String], state: &State) -> Status {
        match words {
            [] => Status::Failure,
            [text] => status(is_empty(text).map(|empty| !empty)),
            [left, operator, right] if left != "!" || operator.contains('=') => {
                status(compare(left, operator, right))
            }
            [not, rest @ ..] if not == "!" && rest.len() <= 3 => match self.test(rest, state) {
                Status::Unknown => Status::Unknown,
                known => status(Some(known == Status::Failure)),
            },
            [operator, text] => match operator.as_str() {
                "-z" | "-n" => status(is_empty(text).map(|empty| empty == (operator == "-z"))),
                "-e" | "-a" | "-r" | "-d" | "-f" | "-x" | "-s" => {
                    self.test_file(operator, text, state)
                }
                _ => Status::Unknown,
            },
            _ => Status::Unknown,
        }
    }

    pub(super) fn extended_test(
        &mut self,
        operator: &str,
        words: &[Word],
        state: &mut State,
    ) -> Status {
        match (words, operator) {
            ([left, right], "==" | "=" | "!=") => {
                let text = self.text(left, state);
                status(
                    self.pattern(right, state).fits(&text).map(|fits| fits == (operator != "!=")),
                )
            }
            ([left, right], _) => {
                status(compare(&self.text(left, state), operator, &self.text(right, state)))
            }
            _ => {
                let words: Vec<_> = [operator.to_owned()]
                    .into_iter()
                    .chain(words.iter().map(|word| self.text(word, state)))
                    .collect();
                self.test(&words, state)
            }
        }
    }
}
