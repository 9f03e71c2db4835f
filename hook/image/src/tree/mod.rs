//! Where an image's files are kept.

mod backing;
mod live;
mod memory;
mod mounted;

pub use live::LiveTree;
pub use memory::MemoryTree;
pub use mounted::Mounted;

use cudagate_formats::ImagePath;
use cudagate_formats::elf::Bytes;
use cudagate_system::files::Identity;
use rustix::io::{Errno, Result};

/// A tree of files. [`ImageRoot`](crate::ImageRoot) follows links and counts the work, so a back end
/// gets only paths with no links in them, and must follow none itself.
pub trait Tree {
    fn look_up(&self, path: &ImagePath) -> Result<Option<Inode>>;

    /// Up to `limit` of a folder's names, in any order.
    fn list(&self, folder: &ImagePath, limit: usize) -> Result<Names> {
        let mut names = Vec::new();
        let end = self.entries(folder, limit, &mut |name, _| names.push(name.to_owned()))?;
        Ok(Names {
            names,
            truncated: end == Listed::Part,
            is_whole: matches!(end, Listed::All | Listed::AllThatAreUtf8),
        })
    }

    /// Shows `visit` up to `limit` of a folder's names that are UTF-8, in any order.
    fn entries(
        &self,
        folder: &ImagePath,
        limit: usize,
        visit: &mut dyn FnMut(&str, Hint),
    ) -> Result<Listed>;

    /// The layers that it is made of, if they are known and no image can forge their identity.
    fn layers(&self) -> Option<Layers> {
        None
    }

    /// Whether the names in a folder come from those layers alone.
    fn is_layered(&self, _: &ImagePath) -> bool {
        false
    }

    /// For a layer: what one of its folders does to the lower layers' folder of that name.
    fn lower(&self, _: &ImagePath) -> Result<Lower> {
        Ok(Lower::Shown)
    }

    /// The digest of all that the tree holds, for one that cannot change.
    fn digest(&self) -> Option<&str> {
        None
    }

    /// For a tree with no such layers: a name that the starts which are launched together on it share.
    fn job_key(&self) -> Option<&str> {
        None
    }

    /// `None` unless it is a regular file, and still the one that `stat` was taken from.
    fn open(&self, path: &ImagePath, stat: &Stat) -> Result<Option<Box<dyn Contents>>>;

    /// For an ELF file of which only the facts were kept.
    fn facts(&self, _: &ImagePath) -> Option<&crate::snapshot::ElfFacts> {
        None
    }

    /// What makes a file's identity mean something beyond this tree, so that its facts can be cached.
    fn cache_scope(&self, _: &ImagePath, _: &Stat) -> Option<String> {
        None
    }

    /// Whether a file comes from the image, and not from a volume.
    fn is_in_image(&self, _: &ImagePath, _: &Stat) -> bool {
        true
    }
}

#[derive(Default)]
pub struct Layers {
    /// The image's, which no engine changes once they are made.
    pub fixed: Vec<(Identity, Box<dyn Tree>)>,
    /// This container's.
    pub own: Vec<Box<dyn Tree>>,
}

impl Layers {
    /// Equal only for layers that show the same files. `None` if that cannot be told cheaply.
    pub fn digest(&self) -> Option<String> {
        let identities: Vec<_> = self.fixed.iter().map(|(identity, _)| identity).collect();
        let mut text = format!("{identities:?}");
        for tree in &self.own {
            text += &crate::index::own_layer::describe(&**tree)?;
        }
        Some(crate::archive::digest::of(text.as_bytes()))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lower {
    Shown,
    Hidden,
    /// Another of their folders is shown in its place.
    Redirected,
}

/// What a listing says of a name, without a look-up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hint {
    Folder,
    File,
    Link,
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Listed {
    All,
    AllThatAreUtf8,
    Part,
    /// The folder is gone, or is not one to read.
    Nothing,
}

pub enum Inode {
    /// `is_small` if listing it costs less than a few look-ups.
    Folder {
        is_small: bool,
    },
    Link(Vec<u8>),
    File(Stat),
}

/// Of anything that is neither a folder nor a link.
#[derive(Debug, Clone, Copy)]
pub struct Stat {
    pub kind: FileKind,
    pub is_executable: bool,
    pub identity: Identity,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    Regular,
    CharacterDevice { major: u32, minor: u32 },
    Other,
}

#[derive(Default)]
pub struct Names {
    /// Those that are not UTF-8 are left out: nothing that is looked for has one.
    pub names: Vec<String>,
    pub truncated: bool,
    /// Whether a name that is not listed is not there.
    pub is_whole: bool,
}

/// An open file.
pub trait Contents {
    /// Up to `length` bytes, fewer at the end.
    fn read_at(&self, offset: u64, length: usize) -> Vec<u8>;

    /// Why some read came back short before the end, if one did.
    fn failure(&self) -> Option<Errno> {
        None
    }

    /// Whether the file is still as it was when it was looked up.
    fn is_unchanged(&self) -> bool {
        true
    }
}

impl Bytes for Box<dyn Contents> {
    fn up_to(&self, offset: u64, length: usize) -> Vec<u8> {
        self.read_at(offset, length)
    }
}
