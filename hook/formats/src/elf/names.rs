//! The names of libraries among a file's constants, which are what it may pass to `dlopen`.

use super::Bytes;
use crate::catalog;
use std::collections::BTreeSet;
use std::ops::Range;

const CHUNK: u64 = 256 << 10;
const MAX_NAME: usize = 200;
const MAX_NAMES: usize = 96;

/// Each is a whole C string: a file name or a path.
pub fn library_names(file: &impl Bytes, constants: Range<u64>) -> Vec<String> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-+".contains(byte);
    let (finder, mut names) = (memchr::memmem::Finder::new(".so"), BTreeSet::new());
    for start in constants.clone().step_by(CHUNK as usize) {
        // The chunks overlap, so that each name is whole in one of them.
        let from = start.saturating_sub(2 * MAX_NAME as u64).max(constants.start);
        let bytes =
            file.up_to(from, (constants.end.min(start.saturating_add(CHUNK)) - from) as usize);
        let mut done = 0;
        for dot in finder.find_iter(&bytes) {
            if dot < done {
                continue;
            }
            let begin =
                dot - bytes[done..dot].iter().rev().take_while(|byte| is_plain(byte)).count();
            done = dot + bytes[dot..].iter().take_while(|byte| is_plain(byte)).count();
            // A name inside a sentence is part of a message.
            let starts = begin
                .checked_sub(1)
                .map_or(from == constants.start, |before| bytes[before] != b' ');
            let is_whole = starts && bytes.get(done) == Some(&0) && done - begin <= MAX_NAME;
            let name = str::from_utf8(&bytes[begin..done]).unwrap_or("");
            let is_library = catalog::split(name)
                .is_some_and(|(stem, _)| !stem.is_empty() && !name.ends_with('.'));
            let room = if catalog::is_cuda_library(name) { 2 * MAX_NAMES } else { MAX_NAMES };
            if is_whole && is_library && names.len() < room {
                names.insert(name.to_owned());
            }
        }
    }
    names.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_strings_count_wherever_the_chunks_end() {
        let mut bytes = b"libcuda.so.1\0cannot open libnvrtc.so.12\0a.sort\0lib%s.so.%d\0".to_vec();
        bytes.resize(CHUNK as usize - 9, 0);
        bytes.extend(b"/app/libggml-cuda.so\0");
        assert_eq!(
            library_names(&bytes.as_slice(), 0..bytes.len() as u64),
            ["/app/libggml-cuda.so", "libcuda.so.1"]
        );
    }
}
