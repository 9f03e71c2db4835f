//! An image that exists only in memory.

use super::{Contents, FileKind, Hint, Inode, Listed, Stat, Tree};
use crate::error::{self, Error};
use cudagate_formats::ImagePath;
use cudagate_formats::elf::Bytes;
use cudagate_system::files::Identity;
use rustix::io::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const MAX_LINKS: usize = 40;

#[derive(Default, Clone)]
pub struct MemoryTree {
    items: BTreeMap<ImagePath, Item>,
    /// The names in each folder.
    names: BTreeMap<ImagePath, BTreeSet<String>>,
}

#[derive(Clone)]
enum Item {
    Folder,
    Link(Vec<u8>),
    /// With its inode number.
    File(u64, Arc<[u8]>),
}

impl MemoryTree {
    /// Each of these creates the folders above, and follows the links among them.
    pub fn add_folder(&mut self, path: &ImagePath) -> error::Result<()> {
        self.make_folder(path, MAX_LINKS).map(drop)
    }

    pub fn add_link(&mut self, path: &ImagePath, target: &[u8]) -> error::Result<()> {
        self.add(path, Item::Link(target.to_vec()))
    }

    /// The file is executable.
    pub fn add_file(&mut self, path: &ImagePath, contents: &[u8]) -> error::Result<()> {
        self.add(path, Item::File(self.items.len() as u64 + 1, contents.into()))
    }

    fn add(&mut self, path: &ImagePath, item: Item) -> error::Result<()> {
        let path = self.make_folder(&path.parent(), MAX_LINKS)?.join(path.name());
        if self.items.contains_key(&path) {
            return Err(Error::InTheWay { path });
        }
        self.names.entry(path.parent()).or_default().insert(path.name().to_owned());
        self.items.insert(path, item);
        Ok(())
    }

    /// Returns the folder with its links resolved.
    fn make_folder(&mut self, path: &ImagePath, links: usize) -> error::Result<ImagePath> {
        if path.parent() == *path {
            return Ok(path.clone());
        }
        let parent = self.make_folder(&path.parent(), links)?;
        let path = parent.join(path.name());
        match self.items.get(&path) {
            _ if path.name() == ".." => Ok(parent.parent()),
            None => self.add(&path, Item::Folder).map(|()| path),
            Some(Item::Folder) => Ok(path),
            Some(Item::Link(target)) if links > 0 => {
                self.make_folder(&parent.join(target), links - 1)
            }
            Some(_) => Err(Error::InTheWay { path }),
        }
    }
}

impl Tree for MemoryTree {
    fn look_up(&self, path: &ImagePath) -> Result<Option<Inode>> {
        Ok(self.items.get(path).map(|item| match item {
            Item::Folder => Inode::Folder { is_small: false },
            Item::Link(target) => Inode::Link(target.clone()),
            Item::File(inode, bytes) => Inode::File(Stat {
                kind: FileKind::Regular,
                is_executable: true,
                identity: Identity {
                    device: 0,
                    inode: *inode,
                    size: bytes.len() as u64,
                    ctime: (0, 0),
                },
            }),
        }))
    }

    fn entries(
        &self,
        folder: &ImagePath,
        limit: usize,
        visit: &mut dyn FnMut(&str, Hint),
    ) -> Result<Listed> {
        let mut all = self.names.get(folder).into_iter().flatten();
        all.by_ref().take(limit).for_each(|name| visit(name, Hint::Unknown));
        Ok(if all.next().is_some() { Listed::Part } else { Listed::All })
    }

    fn open(&self, path: &ImagePath, _: &Stat) -> Result<Option<Box<dyn Contents>>> {
        Ok(match self.items.get(path) {
            Some(Item::File(_, bytes)) => Some(Box::new(bytes.clone())),
            _ => None,
        })
    }
}

impl Contents for Arc<[u8]> {
    fn read_at(&self, offset: u64, length: usize) -> Vec<u8> {
        (&self[..]).up_to(offset, length)
    }
}
