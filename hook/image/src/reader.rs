//! Reads the image's ELF files, through the cache.

use crate::fact_cache::{FactCache, Key, Topic};
use crate::root::{ImageFile, ImageRoot};
use crate::tree::Contents;
use cudagate_formats::elf::{self, Content};
use cudagate_formats::platform::Platform;
use cudagate_sdk::GpuCode;
use cudagate_system::cache::Cache;
use cudagate_system::files::Identity;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

pub struct Reader {
    pub root: ImageRoot,
    /// The CPU that the image is read for. Files for any other are foreign.
    pub platform: &'static Platform,
    facts: RefCell<FactCache>,
    backings: RefCell<HashMap<u64, Option<Rc<str>>>>,
    contents: RefCell<HashMap<Identity, Rc<Content>>>,
    gaps: RefCell<Vec<String>>,
}

impl Reader {
    pub fn new(root: ImageRoot, platform: &'static Platform, cache: Arc<Cache>) -> Rc<Self> {
        let (backings, contents, gaps) = Default::default();
        let facts = FactCache::new(cache).into();
        Rc::new(Self { root, platform, facts, backings, contents, gaps })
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

    pub fn content(&self, entry: &ImageFile) -> Rc<Content> {
        if let Some(known) = self.contents.borrow().get(&entry.identity()) {
            return known.clone();
        }
        let content =
            (entry.size() > 0).then(|| self.cached(Topic::Elf, entry, elf::read)).flatten();
        let content = Rc::new(match content.unwrap_or_default() {
            Content::Elf(elf) if elf.machine != self.platform.elf_machine => Content::Foreign,
            content => content,
        });
        self.contents.borrow_mut().insert(entry.identity(), content.clone());
        content
    }

    pub fn gpu_code(&self, entry: &ImageFile) -> Option<GpuCode> {
        let section = self.content(entry).elf()?.fatbins.clone()?;
        self.cached(Topic::Fatbin, entry, |file| {
            elf::fatbin::read(file, section, || self.root.budget.proceed())
        })?
    }

    /// Stores what has been read, for later starts. Dropping the reader does so too.
    pub fn save(&self) {
        self.facts.borrow_mut().save();
    }

    /// `None` for a file that is not to be cached.
    fn key(&self, topic: Topic, entry: &ImageFile) -> Option<Key> {
        let (file, mut backings) = (entry.identity(), self.backings.borrow_mut());
        let backing = backings
            .entry(file.device)
            .or_insert_with(|| self.root.tree.cache_scope(&entry.path, &entry.stat).map(Rc::from));
        Some(Key { topic, backing: backing.clone()?, file })
    }

    fn cached<T: Serialize + DeserializeOwned>(
        &self,
        topic: Topic,
        entry: &ImageFile,
        read: impl FnOnce(&Box<dyn Contents>) -> T,
    ) -> Option<T> {
        let key = entry.is_regular().then(|| self.key(topic, entry))?;
        if let Some(value) = key.as_ref().and_then(|key| self.facts.borrow_mut().get(key)) {
            return Some(value);
        }
        let settled = entry.identity().has_settled();
        let (value, unchanged) =
            self.root.parse(entry, |file| (read(file), file.is_unchanged()))?;
        if let Some(key) = key.filter(|_| settled && unchanged && !self.root.budget.is_spent()) {
            self.facts.borrow_mut().put(&key, &value);
        }
        Some(value)
    }
}
