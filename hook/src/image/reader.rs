//! Reads the image's ELF files, through the cache.

use super::backing;
use super::root::{Entry, ImageRoot};
use super::shelves::{Key, Shelves, Topic};
use crate::cache::Cache;
use crate::elf::{self, Content, Source};
use crate::files::Identity;
use crate::mounts::MountTable;
use cudagate_sdk::GpuCode;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

pub struct Reader {
    pub root: ImageRoot,
    pub mounts: MountTable,
    shelves: RefCell<Shelves>,
    backings: RefCell<HashMap<u64, Option<Rc<str>>>>,
    contents: RefCell<HashMap<Identity, Rc<Content>>>,
    gaps: RefCell<Vec<String>>,
}

impl Reader {
    pub fn new(root: ImageRoot, cache: Arc<Cache>) -> Rc<Self> {
        let (backings, contents, gaps) = Default::default();
        let shelves = Shelves::new(cache).into();
        Rc::new(Self { root, mounts: MountTable::default(), shelves, backings, contents, gaps })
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
            (entry.stat.st_size > 0).then(|| self.cached(Topic::Elf, entry, elf::read)).flatten();
        let content = Rc::new(content.unwrap_or_default());
        self.contents.borrow_mut().insert(entry.identity(), content.clone());
        content
    }

    pub fn gpu_code(&self, entry: &Entry) -> Option<GpuCode> {
        let section = self.content(entry).elf()?.fatbins.clone()?;
        self.cached(Topic::Fatbin, entry, |file| {
            elf::fatbin::read(file, section, || self.root.budget.proceed())
        })?
    }

    /// Stores what has been read, for later starts. Dropping the reader does so too.
    pub fn save(&self) {
        self.shelves.borrow_mut().save();
    }

    /// `None` for a file that is not to be cached.
    fn key(&self, topic: Topic, entry: &Entry) -> Option<Key> {
        let (file, mut backings) = (entry.identity(), self.backings.borrow_mut());
        let backing = backings
            .entry(file.device)
            .or_insert_with(|| Some(backing::of(&self.root.handle(entry)?, &self.mounts)?.into()));
        Some(Key { topic, backing: backing.clone()?, file })
    }

    fn cached<T: Serialize + DeserializeOwned>(
        &self,
        topic: Topic,
        entry: &Entry,
        read: impl FnOnce(&Source) -> T,
    ) -> Option<T> {
        let key = entry.is_regular().then(|| self.key(topic, entry))?;
        if let Some(value) = key.as_ref().and_then(|key| self.shelves.borrow_mut().get(key)) {
            return Some(value);
        }
        let settled = entry.identity().has_settled();
        let source = self.root.open_file(entry)?;
        // Read-ahead would pull in a large part of a file of which only the headers are wanted.
        _ = rustix::fs::fadvise(&source.file, 0, None, rustix::fs::Advice::Random);
        let value = read(&source);
        if source.has_failed() {
            self.gap(format!("reading {} gave an error", entry.path));
            return None;
        }
        let unchanged = rustix::fs::fstat(&source.file)
            .is_ok_and(|now| Identity::from(&now) == entry.identity());
        if let Some(key) = key.filter(|_| settled && unchanged && !self.root.budget.is_spent()) {
            self.shelves.borrow_mut().put(&key, &value);
        }
        Some(value)
    }
}
