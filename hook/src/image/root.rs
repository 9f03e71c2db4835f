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

use super::budget::Budget;
use super::path::{ImagePath, components};
use crate::files::Identity;
use crate::mounts;
use anyhow::{Context, Result};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::time::ClockId;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::{Rc, Weak};

/// The first two are the kernel's own limits.
const MAX_LINKS: u32 = 40;
const MAX_PATH: usize = 4096;
const MAX_DEPTH: usize = 128;
pub const MAX_LISTING: usize = 20_000;
/// Further folders are opened for each use, to stay clear of `RLIMIT_NOFILE`.
const MAX_HELD_FOLDERS: usize = 512;

pub struct ImageRoot {
    top: Rc<Folder>,
    held: Cell<usize>,
    pub budget: Budget,
}

pub struct Folder {
    /// With links resolved.
    pub path: ImagePath,
    parent: Weak<Folder>,
    /// False for a folder that the runtime has yet to create.
    exists: bool,
    fd: OnceCell<Rc<OwnedFd>>,
    children: RefCell<HashMap<Vec<u8>, Option<Child>>>,
    listing: RefCell<Option<Rc<Listing>>>,
    /// How many more names may be looked up in vain before it is cheaper to list the folder.
    patience: Cell<Option<u8>>,
}

#[derive(Clone)]
enum Child {
    Folder(Rc<Folder>),
    Link(Rc<[u8]>),
    File(Rc<Entry>),
}

/// Anything that is neither a folder nor a link.
pub struct Entry {
    /// With links resolved.
    pub path: ImagePath,
    pub stat: Stat,
    folder: Weak<Folder>,
    /// For a volume that is a single file and is not mounted yet.
    volume: Option<OwnedFd>,
}

#[derive(Default)]
pub struct Listing {
    /// Sorted. Names that are not UTF-8 are left out: nothing that is looked for has one.
    pub names: Vec<String>,
    pub truncated: bool,
    /// Whether a name that is not listed is not there.
    is_whole: bool,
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
    fn new(path: ImagePath, parent: Weak<Self>, exists: bool, fd: Option<Rc<OwnedFd>>) -> Rc<Self> {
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
        if let (Some(listing), Ok(name)) = (&*folder.listing.borrow(), str::from_utf8(name))
            && listing.is_whole
            && listing.names.binary_search_by(|listed| listed.as_str().cmp(name)).is_err()
        {
            return None;
        }
        self.budget.charge(1);
        let look = || {
            let (fd, path, name) =
                (self.folder_fd(folder)?, folder.path.join(name), OsStr::from_bytes(name));
            let stat =
                rustix::fs::statat(&*fd, name, AtFlags::SYMLINK_NOFOLLOW).ok().filter(|_| {
                    path.as_bytes().len() < MAX_PATH
                        && components(path.as_bytes()).count() <= MAX_DEPTH
                })?;
            Some(match FileType::from_raw_mode(stat.st_mode) {
                FileType::Symlink => Child::Link(
                    rustix::fs::readlinkat(&*fd, name, Vec::new()).ok()?.as_bytes().into(),
                ),
                FileType::Directory => {
                    {
                        let below = Folder::new(path, Rc::downgrade(folder), true, None);
                        // An overlay gives a merged folder one link, and the size of its top layer.
                        below
                            .patience
                            .set((stat.st_size <= 4096 && stat.st_nlink > 1).then_some(2));
                        Child::Folder(below)
                    }
                }
                _ => Child::File(Rc::new(Entry {
                    path,
                    stat,
                    folder: Rc::downgrade(folder),
                    volume: None,
                })),
            })
        };
        let child = look();
        folder.patience.update(|left| left.map(|left| left.saturating_sub(child.is_none().into())));
        // What was missed for lack of budget may be found on the next.
        if !self.budget.is_spent() {
            folder.children.borrow_mut().insert(name.to_vec(), child.clone());
        }
        child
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

    /// An `O_PATH` descriptor of the very file that was seen.
    pub fn handle(&self, entry: &Entry) -> Option<OwnedFd> {
        if let Some(volume) = &entry.volume {
            return volume.try_clone().ok();
        }
        let (folder, flags) =
            (self.folder_fd(&*entry.folder()?)?, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC);
        let handle =
            rustix::fs::openat(&*folder, entry.path.name_os(), flags, Mode::empty()).ok()?;
        let now = rustix::fs::fstat(&handle).ok()?;
        (Identity::from(&now).is_same_file(&entry.identity()) && now.st_mode == entry.stat.st_mode)
            .then_some(handle)
    }

    /// Opens a regular file. Opening anything else could block or act on a device, and the
    /// "files" of procfs and its kin are the host's.
    pub fn open_file(&self, entry: &Entry) -> Option<File> {
        let handle = self
            .handle(entry)
            .filter(|handle| entry.is_regular() && !mounts::is_kernel_filesystem(handle))?;
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        rustix::fs::open(mounts::fd_path(&handle), flags, Mode::empty()).ok().map(File::from)
    }

    /// The first `limit` bytes of a regular file.
    pub fn read(&self, entry: &Entry, limit: usize) -> Option<Vec<u8>> {
        let size = usize::try_from(entry.stat.st_size).unwrap_or(0);
        Some(crate::elf::Bytes::up_to(&self.open_file(entry)?, 0, size.min(limit)))
    }

    /// The text of a small file; empty if there is none.
    pub fn text(&self, path: impl AsRef<[u8]>) -> String {
        let bytes = self.file(path).and_then(|entry| self.read(&entry, 64 << 10));
        String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
    }

    pub fn list(&self, folder: &Folder) -> Rc<Listing> {
        let read = || {
            let fd = self
                .folder_fd(folder)
                .filter(|fd| self.budget.proceed() && !mounts::is_kernel_filesystem(&**fd))?;
            let fd = rustix::fs::openat(
                &*fd,
                ".",
                OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
                Mode::empty(),
            )
            .ok()?;
            let mut buffer = Vec::with_capacity(32 << 10);
            let (mut entries, mut listing) =
                (rustix::fs::RawDir::new(fd, buffer.spare_capacity_mut()), Listing::default());
            for count in 0..=MAX_LISTING {
                let next = entries.next();
                listing.is_whole = next.is_none();
                let Some(Ok(entry)) = next else { break };
                listing.truncated = count == MAX_LISTING;
                listing.names.extend(
                    entry
                        .file_name()
                        .to_str()
                        .ok()
                        .filter(|name| !matches!(*name, "." | ".."))
                        .map(str::to_owned),
                );
            }
            self.budget.charge(listing.names.len() as u32 / 4);
            Some(listing)
        };
        let mut known = folder.listing.borrow_mut();
        let listing = known.get_or_insert_with(|| {
            let mut listing = read().unwrap_or_default();
            let children = folder.children.borrow();
            let known = children.iter().filter(|(_, child)| child.is_some());
            listing
                .names
                .extend(known.filter_map(|(name, _)| String::from_utf8(name.clone()).ok()));
            listing.names.sort_unstable();
            listing.names.dedup();
            Rc::new(listing)
        });
        let listing = listing.clone();
        known.take_if(|_| self.budget.is_spent());
        listing
    }

    /// Shows a mount that the runtime has yet to make: a host path, or else an empty folder.
    pub fn add_volume(&self, destination: &ImagePath, source: Option<&Path>) -> Option<()> {
        let (mut parent, mut names) = match self.walk(&self.top, destination.as_bytes())? {
            Found::Folder(folder) => {
                (folder.parent.upgrade()?, vec![folder.path.name_os().as_bytes().to_vec()])
            }
            Found::File(entry) => (entry.folder()?, vec![entry.path.name_os().as_bytes().to_vec()]),
            Found::Missing(folder, names) => (folder, names),
        };
        let last = names.pop()?;
        for name in names {
            let folder = Folder::new(parent.path.join(&name), Rc::downgrade(&parent), false, None);
            parent.children.borrow_mut().insert(name, Some(Child::Folder(folder.clone())));
            parent = folder;
        }
        let (path, above) = (parent.path.join(&last), Rc::downgrade(&parent));
        let child = match source {
            Some(file) if !file.is_dir() => {
                let fd =
                    rustix::fs::open(file, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
                Child::File(Rc::new(Entry {
                    path,
                    stat: rustix::fs::fstat(&fd).ok()?,
                    folder: above,
                    volume: Some(fd),
                }))
            }
            _ => {
                let fd =
                    source.and_then(|folder| rustix::fs::open(folder, FOLDER, Mode::empty()).ok());
                Child::Folder(Folder::new(path, above, fd.is_some(), fd.map(Rc::new)))
            }
        };
        parent.children.borrow_mut().insert(last, Some(child));
        Some(())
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
