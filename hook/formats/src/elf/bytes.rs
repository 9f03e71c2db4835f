//! Ranges of a file, each read by itself.

use object::Pod;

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

impl Bytes for &[u8] {
    fn up_to(&self, offset: u64, length: usize) -> Vec<u8> {
        let rest =
            usize::try_from(offset).ok().and_then(|offset| self.get(offset..)).unwrap_or(&[]);
        rest[..length.min(rest.len())].to_vec()
    }
}
