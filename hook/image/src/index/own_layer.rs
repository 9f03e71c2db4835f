//! What a container's own layer changes of its image, in words that are equal for equal changes.

use crate::ldconf;
use crate::tree::{Inode, Tree};
use cudagate_formats::ImagePath;
use std::fmt::Write;

/// A new container has a few dozen mount points and links. With more, nothing is gained by caching.
const MAX_ENTRIES: usize = 400;
const MAX_LOADER_CACHE: usize = 1 << 20;

/// NVIDIA's toolkit writes files with random names in these folders. What they say counts through
/// `ld.so.cache`, which is described.
pub fn is_left_out(path: &ImagePath) -> bool {
    ["/etc/ld.so.conf.d", "/var/cache/ldconfig"]
        .iter()
        .any(|folder| path.is_within(&ImagePath::new(folder)))
}

/// `None` if there is too much, or it cannot be read.
pub fn describe(tree: &dyn Tree) -> Option<String> {
    let (mut text, mut folders, mut room) = (String::new(), vec![ImagePath::new("/")], MAX_ENTRIES);
    while let Some(folder) = folders.pop() {
        let mut listing = tree.list(&folder, room + 3).ok().filter(|listing| listing.is_whole)?;
        room = room.checked_sub(listing.names.len())?;
        listing.names.sort_unstable();
        for path in listing.names.iter().map(|name| folder.join(name)) {
            write!(text, "{:?}", path.to_string()).ok()?;
            match tree.look_up(&path).ok()?? {
                Inode::Folder { .. } if is_left_out(&path) => {}
                Inode::Folder { .. } => {
                    write!(text, "{}", tree.replaces_lower(&path).ok()?).ok()?;
                    folders.push(path);
                }
                Inode::Link(target) => {
                    write!(text, "{:?}", String::from_utf8_lossy(&target)).ok()?
                }
                Inode::File(stat) if stat.identity.size == 0 => {
                    write!(text, "{:?}", stat.kind).ok()?
                }
                Inode::File(stat)
                    if path.as_bytes() == ldconf::CACHE.as_bytes()
                        && stat.identity.size < MAX_LOADER_CACHE as u64 =>
                {
                    let file = tree.open(&path, &stat).ok()??;
                    text += &String::from_utf8_lossy(&file.read_at(0, stat.identity.size as usize));
                    file.failure().is_none().then_some(())?;
                }
                Inode::File(stat) => {
                    write!(text, "{:?}", Some(stat.identity).filter(|file| file.has_settled())?)
                        .ok()?
                }
            }
        }
    }
    Some(text)
}
