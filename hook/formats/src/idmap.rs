//! The `uid_map` and `gid_map` files of a user namespace.

/// What an id inside the namespace is outside it.
pub fn outer_id(map: &str, inner: u32) -> Option<u32> {
    map.lines().find_map(|line| {
        let mut numbers = line.split_whitespace().map(|number| number.parse::<u32>().ok());
        let (first, outer, count) = (numbers.next()??, numbers.next()??, numbers.next()??);
        inner.checked_sub(first).filter(|offset| *offset < count).map(|offset| outer + offset)
    })
}
