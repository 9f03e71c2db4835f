//! What is remembered of the container's folders and files.

use super::Listing;
use crate::files::Identity;
use crate::image::ImagePath;
use rustix::fs::{FileType, Stat};
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};

pub struct Folder {
    /// With links resolved.
    pub path: ImagePath,
    pub(super) parent: Weak<Folder>,
    /// False for a folder that the runtime has yet to create.
    pub(super) exists: bool,
    pub(super) fd: OnceCell<Rc<OwnedFd>>,
    pub(super) children: RefCell<BTreeMap<Vec<u8>, Option<Child>>>,
    pub(super) listing: RefCell<Option<Rc<Listing>>>,
    /// How many more names may be looked up in vain before it is cheaper to list the folder.
    pub(super) patience: Cell<Option<u8>>,
}

#[derive(Clone)]
pub(super) enum Child {
    Folder(Rc<Folder>),
    Link(Rc<[u8]>),
    File(Rc<Entry>),
}

/// Anything that is neither a folder nor a link.
pub struct Entry {
    /// With links resolved.
    pub path: ImagePath,
    pub stat: Stat,
    pub(super) folder: Weak<Folder>,
    /// For a volume that is a single file and is not mounted yet.
    pub(super) volume: Option<OwnedFd>,
}

/// Where a walk ends.
pub enum Found {
    Folder(Rc<Folder>),
    File(Rc<Entry>),
    /// The deepest folder that exists, and the names still to be created in it.
    Missing(Rc<Folder>, Vec<Vec<u8>>),
}

impl Entry {
    pub fn is_regular(&self) -> bool {
        FileType::from_raw_mode(self.stat.st_mode) == FileType::RegularFile
    }

    pub fn identity(&self) -> Identity {
        Identity::from(&self.stat)
    }

    pub fn folder(&self) -> Option<Rc<Folder>> {
        self.folder.upgrade()
    }
}

impl Folder {
    pub(super) fn new(
        path: ImagePath,
        parent: Weak<Self>,
        exists: bool,
        fd: Option<Rc<OwnedFd>>,
    ) -> Rc<Self> {
        let fd = fd.map(OnceCell::from).unwrap_or_default();
        Rc::new(Self {
            path,
            parent,
            exists,
            fd,
            children: RefCell::default(),
            listing: RefCell::default(),
            patience: Cell::new(None),
        })
    }
}
