//! Reads the image's ELF files, through the cache.

use super::backing;
use super::root::{Entry, ImageRoot};
use crate::cache::{self, Cache};
use crate::elf::{self, Content};
use crate::files::Identity;
use crate::mounts::MountTable;
use cudagate_sdk::GpuCode;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;

pub struct Reader {
    pub root: ImageRoot,
    pub mounts: MountTable,
    cache: Arc<Cache>,
    backings: RefCell<HashMap<u64, Option<Rc<str>>>>,
    contents: RefCell<HashMap<Identity, Rc<Content>>>,
    gaps: RefCell<Vec<String>>,
}

impl Reader {
    pub fn new(root: ImageRoot, cache: Arc<Cache>) -> Rc<Self> {
        let (backings, contents, gaps) = Default::default();
        Rc::new(Self { root, mounts: MountTable::default(), cache, backings, contents, gaps })
    }

    /// Notes something that could not be inspected.
    pub fn gap(&self, what: String) {
        let mut gaps = self.gaps.borrow_mut();
        if gaps.len() < 16 && !gaps.contains(&what) {
            gaps.push(what);
        }
    }

    pub fn take_gaps(&self) -> Vec<String> {
        self.gaps.take()
    }

    pub fn content(&self, entry: &Entry) -> Rc<Content> {
        if let Some(known) = self.contents.borrow().get(&entry.identity()) {
            return known.clone();
        }
        let content =
            (entry.stat.st_size > 0).then(|| self.cached("elf", entry, elf::read)).flatten();
        let content = Rc::new(content.unwrap_or_default());
        self.contents.borrow_mut().insert(entry.identity(), content.clone());
        content
    }

    pub fn gpu_code(&self, entry: &Entry) -> Option<GpuCode> {
        let section = self.content(entry).elf()?.fatbins.clone()?;
        self.cached("fatbin", entry, |file| {
            elf::fatbin::read(file, section, || self.root.budget.proceed())
        })?
    }

    fn entry_name(&self, kind: &str, entry: &Entry) -> Option<String> {
        let Identity { device, inode, size, ctime } = entry.identity();
        let mut backings = self.backings.borrow_mut();
        let backing = backings
            .entry(device)
            .or_insert_with(|| Some(backing::of(&self.root.handle(entry)?, &self.mounts)?.into()));
        let name =
            cache::name_for(&format!("{kind} {} {inode} {size} {ctime:?}", backing.as_ref()?));
        Some(format!("image/{:02x}/{name}", u8::from_str_radix(&name[..2], 16).ok()? % 64))
    }

    fn cached<T: Serialize + DeserializeOwned>(
        &self,
        kind: &str,
        entry: &Entry,
        read: impl FnOnce(&File) -> T,
    ) -> Option<T> {
        let name = entry.is_regular().then(|| self.entry_name(kind, entry))?;
        if let Some(value) = name.as_ref().and_then(|name| self.cache.load(name, |_| true)) {
            return Some(value);
        }
        let settled = entry.identity().has_settled();
        let file = self.root.open_file(entry)?;
        // Read-ahead would pull in a large part of a file of which only the headers are wanted.
        _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::Random);
        let value = read(&file);
        let unchanged =
            rustix::fs::fstat(&file).is_ok_and(|now| Identity::from(&now) == entry.identity());
        if let Some(name) = name.filter(|_| settled && unchanged && !self.root.budget.is_spent()) {
            self.cache.store_small(&name, &value);
        }
        Some(value)
    }
}
