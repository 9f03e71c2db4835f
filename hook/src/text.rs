//! Text from outside: files as editors save them, and strings that strangers wrote.

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use std::borrow::Cow;
use std::fmt::Write;
use std::path::Path;

/// Reads UTF-8, with or without a byte-order mark, or UTF-16 with one.
pub fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    decode(bytes).with_context(|| path.display().to_string())
}

pub fn read_json<T: DeserializeOwned>(path: &Path, what: &str) -> Result<T> {
    serde_json::from_str(&read(path)?).with_context(|| format!("{} is not {what}", path.display()))
}

/// How a file was saved, so that it can be saved the same way.
#[derive(Debug, Default, Clone, Copy)]
pub struct Style {
    mark: bool,
    crlf: bool,
}

impl Style {
    pub fn encode(self, text: &str) -> Vec<u8> {
        let text = if self.crlf { text.replace('\n', "\r\n") } else { text.to_owned() };
        [if self.mark { "\u{feff}" } else { "" }, &text].concat().into_bytes()
    }
}

/// A file's text with plain line ends. A missing file is empty.
pub fn read_for_editing(path: &Path) -> Result<(String, Style)> {
    if path.try_exists().is_ok_and(|exists| !exists) {
        return Ok(Default::default());
    }
    let text = read(path)?;
    let mark = std::fs::read(path).is_ok_and(|bytes| bytes.starts_with("\u{feff}".as_bytes()));
    Ok((text.replace("\r\n", "\n"), Style { mark, crlf: text.contains("\r\n") }))
}

fn decode(bytes: Vec<u8>) -> Result<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().map(|pair| unit(*pair)).collect();
        String::from_utf16(&units).context("the file is marked as UTF-16, but is not")
    };
    match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] => decode(rest.to_vec()),
        _ => String::from_utf8(bytes).or_else(|error| {
            let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = 1 + memchr::memchr_iter(b'\n', before).count();
            bail!("line {line} is not UTF-8; save the file as UTF-8")
        }),
    }
}

/// Characters that a terminal obeys, or that reorder or break what it shows.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(
    text: &str,
    keep: impl Fn(char) -> bool,
    write: impl Fn(&mut String, char),
) -> Cow<'_, str> {
    if text.chars().all(&keep) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len() + 16);
    text.chars().for_each(|c| if keep(c) { safe.push(c) } else { write(&mut safe, c) });
    safe.into()
}

/// One line that is safe to show.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, |c| !is_active(c), |safe, c| safe.extend(c.escape_default()))
}

/// The same JSON, safe to show. serde_json itself escapes only the characters below a space.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    if json.is_ascii() && !json.contains('\x7f') {
        return json.into();
    }
    escape(json, |c| c == '\n' || !is_active(c), |safe, c| _ = write!(safe, "\\u{:04x}", c as u32))
}

/// At most `limit` bytes of the text, and an ellipsis if there were more.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    match text.len() <= limit {
        true => text.into(),
        false => format!("{}…", &text[..text.floor_char_boundary(limit)]).into(),
    }
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored =
        candidates.into_iter().map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate));
    scored
        .filter(|(score, _)| *score > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_and_utf16_decode_and_latin1_is_named() {
        assert_eq!(decode(b"\xef\xbb\xbfa".to_vec()).unwrap(), "a");
        assert_eq!(decode(b"\xff\xfea\0".to_vec()).unwrap(), "a");
        assert!(decode(b"a\ncaf\xe9".to_vec()).unwrap_err().to_string().contains("line 2"));
    }

    #[test]
    fn active_characters_are_escaped() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), "a\\u{1b}[2J\\n\\u{9b}\\u{202e}é");
        assert_eq!(printable_json("\"\u{9b}é\""), "\"\\u009bé\"");
    }
}
