//! Text files as editors save them.

use crate::error::{Context, Error, Result};
use serde::de::DeserializeOwned;
use std::path::Path;

/// Reads UTF-8, with or without a byte-order mark, or UTF-16 with one.
pub fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    decode(bytes).with_context(|| path.display().to_string())
}

/// Reads a file that someone may be writing in place, as `cp` does, and that may have comments in
/// another encoding. Bytes that are not UTF-8 become U+FFFD.
pub fn read_settled(path: &Path) -> Result<String> {
    let bytes = crate::lease::read_whole(path)
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(decode(bytes.clone()).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into_owned()))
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
        String::from_utf16(&units).or(Err(Error::NotUtf16))
    };
    match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] => decode(rest.to_vec()),
        _ => String::from_utf8(bytes).map_err(|error| {
            let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = 1 + memchr::memchr_iter(b'\n', before).count();
            Error::NotUtf8 { line }
        }),
    }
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
}
