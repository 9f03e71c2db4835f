//! Lists the container's folders.

use super::{Folder, ImageRoot};
use crate::mounts;
use rustix::fs::{Mode, OFlags, RawDir};
use std::rc::Rc;

const MAX_NAMES: usize = 20_000;

#[derive(Default)]
pub struct Listing {
    /// Sorted. Names that are not UTF-8 are left out: nothing that is looked for has one.
    pub names: Vec<String>,
    pub truncated: bool,
    /// Whether a name that is not listed is not there.
    is_whole: bool,
}

impl Listing {
    /// Whether the folder is known not to have a name.
    pub(super) fn lacks(&self, name: &[u8]) -> bool {
        let is_listed =
            |name| self.names.binary_search_by(|known| known.as_str().cmp(name)).is_ok();
        self.is_whole && str::from_utf8(name).is_ok_and(|name| !is_listed(name))
    }
}

impl ImageRoot {
    pub fn list(&self, folder: &Folder) -> Rc<Listing> {
        if let Some(known) = &*folder.listing.borrow() {
            return known.clone();
        }
        let mut listing = self.read_folder(folder).unwrap_or_default();
        // Volumes that are not mounted yet are among these.
        let children = folder.children.borrow();
        let seen = children.iter().filter(|(_, child)| child.is_some());
        listing.names.extend(seen.filter_map(|(name, _)| String::from_utf8(name.clone()).ok()));
        listing.names.sort_unstable();
        listing.names.dedup();
        let listing = Rc::new(listing);
        if !self.budget.is_spent() {
            folder.listing.replace(Some(listing.clone()));
        }
        listing
    }

    fn read_folder(&self, folder: &Folder) -> Option<Listing> {
        let handle = self.folder_fd(folder)?;
        if !self.budget.proceed() || mounts::is_kernel_filesystem(&*handle) {
            return None;
        }
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let fd = rustix::fs::openat(&*handle, ".", flags, Mode::empty()).ok()?;
        let mut buffer = Vec::with_capacity(32 << 10);
        let mut entries = RawDir::new(fd, buffer.spare_capacity_mut());
        let mut listing = Listing::default();
        for count in 0..=MAX_NAMES {
            let next = entries.next();
            listing.is_whole = next.is_none();
            let Some(Ok(entry)) = next else { break };
            listing.truncated = count == MAX_NAMES;
            let name = entry.file_name().to_str().ok().filter(|name| !matches!(*name, "." | ".."));
            listing.names.extend(name.map(str::to_owned));
        }
        self.budget.charge(listing.names.len() as u32 / 4);
        Some(listing)
    }
}
