//! The one way into the container's files.
//!
//! Paths are walked a component at a time, and links are followed here and not by the kernel, so
//! an absolute link starts again at the container's root and `..` never reaches a system call.
//! The kernel only ever gets one name in a folder that is held open, with links forbidden, which
//! holds even if the tree changes meanwhile. What was seen is remembered, since the loader's search
//! asks the same few folders many times.
//!
//! pathrs would not serve here: it gives neither resolved paths nor volumes that are not mounted
//! yet, and in 0.2 any failed look-up overflows the stack on a kernel without `faccessat2`.

mod listing;
mod open;
mod seen;
mod volume;

pub use listing::Listing;
pub use seen::{Entry, Folder, Found};

use super::budget::Budget;
use super::path::{ImagePath, components};
use anyhow::{Context, Result};
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::time::ClockId;
use seen::Child;
use std::cell::Cell;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::{Rc, Weak};

/// The first two are the kernel's own limits.
const MAX_LINKS: u32 = 40;
const MAX_PATH: usize = 4096;
const MAX_DEPTH: usize = 128;
/// Further folders are opened for each use, to stay clear of `RLIMIT_NOFILE`.
const MAX_HELD_FOLDERS: usize = 512;

pub struct ImageRoot {
    top: Rc<Folder>,
    held: Cell<usize>,
    pub budget: Budget,
}

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

impl ImageRoot {
    pub fn open(rootfs: &Path) -> Result<Self> {
        let fd = rustix::fs::open(rootfs, FOLDER, Mode::empty());
        let fd =
            fd.with_context(|| format!("cannot open the root filesystem {}", rootfs.display()))?;
        Ok(Self::at(Some(fd.into()), ClockId::Monotonic))
    }

    fn at(fd: Option<Rc<OwnedFd>>, clock: ClockId) -> Self {
        Self {
            top: Folder::new(ImagePath::new("/"), Weak::new(), true, fd),
            held: Cell::new(0),
            budget: Budget::new(clock),
        }
    }

    /// The same root with nothing remembered, for after its mounts have changed. This is for
    /// work that cannot be left half done, so waiting for a slow disk costs it no budget.
    pub fn afresh(&self) -> Self {
        Self::at(self.top.fd.get().cloned(), ClockId::ThreadCPUTime)
    }

    /// Forgets which names a folder lacked, after one was created in it.
    pub fn forget(&self, folder: &Folder) {
        folder.children.borrow_mut().retain(|_, child| child.is_some());
        folder.listing.take();
    }

    pub fn top(&self) -> &Rc<Folder> {
        &self.top
    }

    /// An `O_PATH` descriptor of a folder.
    pub fn folder_fd(&self, folder: &Folder) -> Option<Rc<OwnedFd>> {
        if let Some(fd) = folder.fd.get() {
            return Some(fd.clone());
        }
        let parent = self.folder_fd(
            &*folder.parent.upgrade().filter(|_| folder.exists && self.budget.proceed())?,
        )?;
        let fd = Rc::new(
            rustix::fs::openat(
                &*parent,
                folder.path.name_os(),
                FOLDER | OFlags::NOFOLLOW,
                Mode::empty(),
            )
            .ok()?,
        );
        if self.held.get() < MAX_HELD_FOLDERS {
            self.held.set(self.held.get() + 1);
            _ = folder.fd.set(fd.clone());
        }
        Some(fd)
    }

    fn child(&self, folder: &Rc<Folder>, name: &[u8]) -> Option<Child> {
        if let Some(known) = folder.children.borrow().get(name) {
            return known.clone();
        }
        if folder.patience.get() == Some(0) {
            self.list(folder);
        }
        if folder.listing.borrow().as_ref().is_some_and(|listing| listing.lacks(name)) {
            return None;
        }
        self.budget.charge(1);
        let child = self.look_up(folder, name);
        folder.patience.update(|left| left.map(|left| left.saturating_sub(child.is_none().into())));
        // What was missed for lack of budget may be found on the next.
        if !self.budget.is_spent() {
            folder.children.borrow_mut().insert(name.to_vec(), child.clone());
        }
        child
    }

    fn look_up(&self, folder: &Rc<Folder>, name: &[u8]) -> Option<Child> {
        let (fd, path) = (self.folder_fd(folder)?, folder.path.join(name));
        if path.as_bytes().len() >= MAX_PATH || components(path.as_bytes()).count() > MAX_DEPTH {
            return None;
        }
        let (name, above) = (OsStr::from_bytes(name), Rc::downgrade(folder));
        let stat = rustix::fs::statat(&*fd, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        Some(match FileType::from_raw_mode(stat.st_mode) {
            FileType::Symlink => {
                Child::Link(rustix::fs::readlinkat(&*fd, name, Vec::new()).ok()?.as_bytes().into())
            }
            FileType::Directory => {
                let below = Folder::new(path, above, true, None);
                // An overlay gives a merged folder one link, and the size of its top layer.
                let is_small = stat.st_size <= 4096 && stat.st_nlink > 1;
                below.patience.set(is_small.then_some(2));
                Child::Folder(below)
            }
            _ => Child::File(Rc::new(Entry { path, stat, folder: above, volume: None })),
        })
    }

    fn walk_counting(&self, from: &Rc<Folder>, path: &[u8], links: &mut u32) -> Option<Found> {
        let mut here = Found::Folder(if path.starts_with(b"/") { &self.top } else { from }.clone());
        for name in components(path) {
            (self.budget.proceed() && name.len() < 256).then_some(())?;
            here = match here {
                Found::File(_) => return None,
                Found::Missing(..) if name == b".." => return None,
                Found::Missing(folder, mut names) => {
                    names.push(name.to_vec());
                    Found::Missing(folder, names)
                }
                Found::Folder(folder) if name == b".." => {
                    Found::Folder(folder.parent.upgrade().unwrap_or(folder))
                }
                Found::Folder(folder) => match self.child(&folder, name) {
                    None => Found::Missing(folder, vec![name.to_vec()]),
                    Some(Child::Folder(child)) => Found::Folder(child),
                    Some(Child::File(entry)) => Found::File(entry),
                    Some(Child::Link(target)) => {
                        *links = links.checked_sub(1)?;
                        self.walk_counting(&folder, &target, links)?
                    }
                },
            };
        }
        Some(here)
    }

    /// Follows `path` from a folder. `None` for a loop of links or a path through a file.
    pub fn walk(&self, from: &Rc<Folder>, path: impl AsRef<[u8]>) -> Option<Found> {
        let path = path.as_ref();
        (path.len() < MAX_PATH).then(|| self.walk_counting(from, path, &mut { MAX_LINKS }))?
    }

    pub fn folder_in(&self, from: &Rc<Folder>, path: impl AsRef<[u8]>) -> Option<Rc<Folder>> {
        match self.walk(from, path)? {
            Found::Folder(folder) => Some(folder),
            _ => None,
        }
    }

    pub fn file_in(&self, from: &Rc<Folder>, path: impl AsRef<[u8]>) -> Option<Rc<Entry>> {
        match self.walk(from, path)? {
            Found::File(entry) => Some(entry),
            _ => None,
        }
    }

    pub fn folder(&self, path: impl AsRef<[u8]>) -> Option<Rc<Folder>> {
        self.folder_in(&self.top, path)
    }

    pub fn file(&self, path: impl AsRef<[u8]>) -> Option<Rc<Entry>> {
        self.file_in(&self.top, path)
    }

    /// A path with its links resolved, whether or not it exists.
    pub fn resolve(&self, path: &ImagePath) -> Option<ImagePath> {
        Some(match self.walk(&self.top, path.as_bytes())? {
            Found::Folder(folder) => folder.path.clone(),
            Found::File(entry) => entry.path.clone(),
            Found::Missing(folder, names) => {
                names.iter().fold(folder.path.clone(), |path, name| path.join(name))
            }
        })
    }
}
