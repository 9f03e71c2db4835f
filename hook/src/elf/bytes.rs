//! Ranges of a file, each read by itself.

use object::Pod;
use std::cell::Cell;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;

/// Something with bytes at offsets: a file, or a slice in tests and fuzzing.
pub trait Bytes {
    /// Up to `length` bytes, fewer at the end.
    fn up_to(&self, offset: u64, length: usize) -> Vec<u8>;

    /// `count` records, if they are all there and take no more than `cap` bytes.
    fn records<T: Pod>(&self, offset: u64, count: u64, cap: usize) -> Option<Vec<T>> {
        let length = usize::try_from(count)
            .ok()?
            .checked_mul(size_of::<T>())
            .filter(|length| *length <= cap)?;
        let bytes = self.up_to(offset, length);
        (bytes.len() == length)
            .then(|| object::pod::slice_from_all_bytes(&bytes).ok().map(<[T]>::to_vec))?
    }
}

/// A file that remembers whether a read failed, since what was made of it then is not to be kept.
pub struct Source {
    pub file: File,
    failed: Cell<bool>,
}

impl From<File> for Source {
    fn from(file: File) -> Self {
        Self { file, failed: Cell::new(false) }
    }
}

impl Source {
    pub fn has_failed(&self) -> bool {
        self.failed.get()
    }
}

impl Bytes for Source {
    fn up_to(&self, offset: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let mut filled = 0;
        while filled < length {
            match self.file.read_at(&mut bytes[filled..], offset.saturating_add(filled as u64)) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // An offset that no file can have.
                Err(error) if error.kind() == ErrorKind::InvalidInput => break,
                Err(_) => {
                    self.failed.set(true);
                    break;
                }
            }
        }
        bytes.truncate(filled);
        bytes
    }
}

impl Bytes for &[u8] {
    fn up_to(&self, offset: u64, length: usize) -> Vec<u8> {
        let rest =
            usize::try_from(offset).ok().and_then(|offset| self.get(offset..)).unwrap_or(&[]);
        rest[..length.min(rest.len())].to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_read_is_told_from_the_end_of_the_file() {
        let saved = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&saved, "text").unwrap();
        let readable = Source::from(File::open(&saved).unwrap());
        assert_eq!(readable.up_to(2, 9), b"xt");
        assert!(readable.up_to(u64::MAX, 9).is_empty() && !readable.has_failed());
        let unreadable = Source::from(File::options().write(true).open(&saved).unwrap());
        assert!(unreadable.up_to(2, 9).is_empty() && unreadable.has_failed());
    }
}
