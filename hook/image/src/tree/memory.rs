//! An image that exists only in memory: a sketch, or the layers of an index.

use super::{Contents, FileKind, Hint, Inode, Listed, Stat, Tree};
use crate::error::{self, Error};
use crate::snapshot::{ElfFacts, FileRecord, Item, Layer};
use cudagate_formats::ImagePath;
use cudagate_formats::elf::Bytes;
use cudagate_system::ensure;
use cudagate_system::files::Identity;
use rustix::io::Result;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

const MAX_LINKS: usize = 40;
const MAX_DEPTH: usize = 256;
const MAX_ENTRIES: u64 = 4_000_000;
const WHITEOUT: &str = ".wh.";
const OPAQUE: &str = ".wh..wh..opq";

#[derive(Default, Clone)]
pub struct MemoryTree {
    /// The entries of each folder that has any. Copies of the tree share them.
    folders: Arc<HashMap<ImagePath, BTreeMap<String, Node>>>,
    /// How many entries have been made.
    count: u64,
}

#[derive(Clone)]
enum Node {
    Folder,
    Link(Vec<u8>),
    Special,
    /// These two have their inode number first.
    Bytes(u64, Arc<[u8]>),
    Record(u64, Arc<FileRecord>),
}

impl MemoryTree {
    /// Each of these creates the folders above, and follows the links among them.
    pub fn add_folder(&mut self, path: &ImagePath) -> error::Result<()> {
        self.make_folder(path, &mut { MAX_LINKS }).map(drop)
    }

    pub fn add_link(&mut self, path: &ImagePath, target: &[u8]) -> error::Result<()> {
        self.add_new(path, Node::Link(target.to_vec()))
    }

    /// The file is executable.
    pub fn add_file(&mut self, path: &ImagePath, contents: &[u8]) -> error::Result<()> {
        self.add_new(path, Node::Bytes(self.count + 1, contents.into()))
    }

    /// Whiteouts hide only what lower layers made.
    pub fn add_layer(&mut self, layer: Layer) -> error::Result<()> {
        let entries = layer.0.into_iter().filter(|(path, _)| !matches!(path.name(), "" | ".."));
        let (whiteouts, entries): (Vec<_>, Vec<_>) =
            entries.partition(|(path, _)| path.name().starts_with(WHITEOUT));
        for (path, _) in whiteouts {
            let Ok(folder) = self.make_folder(&path.parent(), &mut { MAX_LINKS }) else { continue };
            match path.name() {
                OPAQUE => self.empty(&folder),
                name if name.len() > WHITEOUT.len() && name != ".wh.." => {
                    self.remove(&folder.join(&name[WHITEOUT.len()..]))
                }
                _ => {}
            }
        }
        for (path, item) in entries {
            let path = self.place(&path)?;
            let node = match item {
                Item::Folder if matches!(self.node(&path), Some(Node::Folder)) => continue,
                Item::Folder => Node::Folder,
                Item::Link(target) => Node::Link(target.into_bytes()),
                Item::Special => Node::Special,
                Item::File(record) => Node::Record(self.count + 1, record),
                Item::HardLink(target) => {
                    let target = self.place(&target)?;
                    self.node(&target)
                        .filter(|node| !matches!(node, Node::Folder))
                        .cloned()
                        .ok_or(Error::NoLinkTarget { path: path.clone() })?
                }
            };
            self.empty(&path);
            self.insert(&path, node)?;
        }
        Ok(())
    }

    /// The layer that makes this tree, but for a sketch's files.
    pub fn to_layer(&self) -> Layer {
        let mut folders: Vec<_> = self.folders.iter().collect();
        folders.sort_by_key(|(path, _)| *path);
        let all = folders.into_iter().flat_map(|(folder, entries)| {
            entries.iter().map(|(name, node)| (folder.join(name), node))
        });
        let mut first_names = HashMap::new();
        let item = |(path, node): (ImagePath, &Node)| {
            let item = match node {
                Node::Folder => Item::Folder,
                Node::Link(target) => Item::Link(String::from_utf8_lossy(target).into_owned()),
                Node::Record(inode, record) => {
                    match first_names.entry(*inode).or_insert_with(|| path.clone()) {
                        first if *first == path => Item::File(record.clone()),
                        first => Item::HardLink(first.clone()),
                    }
                }
                Node::Special | Node::Bytes(..) => Item::Special,
            };
            (path, item)
        };
        Layer(all.map(item).collect())
    }

    fn node(&self, path: &ImagePath) -> Option<&Node> {
        self.folders.get(&path.parent())?.get(path.name())
    }

    fn empty(&mut self, folder: &ImagePath) {
        let entries = Arc::make_mut(&mut self.folders).remove(folder).into_iter().flatten();
        entries
            .filter(|(_, node)| matches!(node, Node::Folder))
            .for_each(|(name, _)| self.empty(&folder.join(name)));
    }

    fn remove(&mut self, path: &ImagePath) {
        self.empty(path);
        Arc::make_mut(&mut self.folders)
            .get_mut(&path.parent())
            .map(|entries| entries.remove(path.name()));
    }

    fn insert(&mut self, path: &ImagePath, node: Node) -> error::Result<()> {
        self.count += 1;
        ensure!(self.count <= MAX_ENTRIES, Error::TooLarge { what: "more than 4 million entries" });
        // Nothing that is looked for has a name that is not UTF-8.
        if !path.name().is_empty() {
            Arc::make_mut(&mut self.folders)
                .entry(path.parent())
                .or_default()
                .insert(path.name().to_owned(), node);
        }
        Ok(())
    }

    /// A path whose folder exists, and has its links resolved.
    fn place(&mut self, path: &ImagePath) -> error::Result<ImagePath> {
        Ok(self.make_folder(&path.parent(), &mut { MAX_LINKS })?.join(path.name()))
    }

    fn add_new(&mut self, path: &ImagePath, node: Node) -> error::Result<()> {
        let path = self.place(path)?;
        ensure!(self.node(&path).is_none(), Error::InTheWay { path });
        self.insert(&path, node)
    }

    /// Returns the folder with its links resolved.
    fn make_folder(&mut self, path: &ImagePath, links: &mut usize) -> error::Result<ImagePath> {
        if self.folders.contains_key(path) {
            return Ok(path.clone());
        }
        let mut here = ImagePath::new("/");
        for name in cudagate_formats::path::components(path.as_bytes()) {
            let next = here.join(name);
            ensure!(
                next.as_bytes().iter().filter(|byte| **byte == b'/').count() <= MAX_DEPTH,
                Error::TooDeep { limit: MAX_DEPTH }
            );
            here = match self.node(&next) {
                _ if name == b".." => here.parent(),
                None => self.insert(&next, Node::Folder).map(|()| next)?,
                Some(Node::Folder) => next,
                Some(Node::Link(target)) if *links > 0 => {
                    *links -= 1;
                    self.make_folder(&here.join(target), links)?
                }
                Some(_) => return Err(Error::InTheWay { path: next }),
            };
        }
        Ok(here)
    }
}

impl Tree for MemoryTree {
    fn look_up(&self, path: &ImagePath) -> Result<Option<Inode>> {
        let file = |kind, inode, size, is_executable| {
            Inode::File(Stat {
                kind,
                is_executable,
                identity: Identity { device: 0, inode, size, ctime: (0, 0) },
            })
        };
        Ok(self.node(path).map(|node| match node {
            Node::Folder => Inode::Folder { is_small: false },
            Node::Link(target) => Inode::Link(target.clone()),
            Node::Special => file(FileKind::Other, 0, 0, false),
            Node::Bytes(inode, bytes) => file(FileKind::Regular, *inode, bytes.len() as u64, true),
            Node::Record(inode, record) => {
                file(FileKind::Regular, *inode, record.size, record.executable)
            }
        }))
    }

    fn entries(
        &self,
        folder: &ImagePath,
        limit: usize,
        visit: &mut dyn FnMut(&str, Hint),
    ) -> Result<Listed> {
        let mut all = self.folders.get(folder).into_iter().flatten();
        for (name, node) in all.by_ref().take(limit) {
            let hint = match node {
                Node::Folder => Hint::Folder,
                Node::Link(_) => Hint::Link,
                _ => Hint::File,
            };
            visit(name, hint);
        }
        Ok(if all.next().is_some() { Listed::Part } else { Listed::All })
    }

    fn open(&self, path: &ImagePath, _: &Stat) -> Result<Option<Box<dyn Contents>>> {
        let bytes: Option<Arc<[u8]>> = match self.node(path) {
            Some(Node::Bytes(_, bytes)) => Some(bytes.clone()),
            Some(Node::Record(_, record)) => record
                .text
                .as_deref()
                .or((record.size == 0).then_some(""))
                .map(|text| text.chars().map(|c| c as u8).collect()),
            _ => None,
        };
        Ok(bytes.map(|bytes| Box::new(bytes) as _))
    }

    fn facts(&self, path: &ImagePath) -> Option<&ElfFacts> {
        match self.node(path)? {
            Node::Record(_, record) => record.elf.as_deref(),
            _ => None,
        }
    }
}

impl Contents for Arc<[u8]> {
    fn read_at(&self, offset: u64, length: usize) -> Vec<u8> {
        (&self[..]).up_to(offset, length)
    }
}
