//! Unpacks a layer onto a folder, without privilege and without leaving that folder.
//!
//! Each entry's parent is resolved by pathrs, so links in the image are followed as the container
//! would follow them. The entry itself is created by name in that parent, and never followed.

use super::allowance::Allowance;
use crate::error::{Context, Error, Result};
use cudagate_system::ensure;
use pathrs::{InodeType, Root};
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use tar::EntryType;

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
/// Removing a tree takes a descriptor for each level.
const MAX_DEPTH: usize = 200;

struct Layer {
    root: Root,
    /// The inodes that this layer made. Whiteouts hide only what lower layers did.
    own: HashSet<u64>,
    buffer: Vec<u8>,
}

pub fn unpack(stream: impl Read, rootfs: &Path) -> Result<()> {
    let allowance = Allowance::default();
    let mut layer = Layer {
        root: cudagate_system::files::confined(rootfs)?,
        own: HashSet::new(),
        buffer: vec![0; 256 << 10],
    };
    let mut archive = tar::Archive::new(allowance.meter(stream));
    for entry in archive.entries()? {
        let mut entry = entry.context("it is not a whole tar archive")?;
        allowance.for_data();
        let path = normal(&entry.path_bytes());
        layer
            .add(&path, &mut entry)
            .with_context(|| format!("cannot unpack /{}", path.display()))?;
        if entry.header().entry_type() != EntryType::GNUSparse {
            std::io::copy(&mut entry, &mut std::io::sink())?;
        }
        allowance.for_headers();
    }
    Ok(())
}

/// Relative, with `..` taken as an engine takes it: it stops at the root.
fn normal(path: &[u8]) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in Path::new(OsStr::from_bytes(path)).components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => _ = normal.pop(),
            _ => {}
        }
    }
    normal
}

impl Layer {
    fn add(&mut self, path: &Path, entry: &mut tar::Entry<'_, impl Read>) -> Result<()> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        let kind = entry.header().entry_type();
        if kind == EntryType::XGlobalHeader {
            return Ok(());
        }
        ensure!(path.components().count() <= MAX_DEPTH, Error::TooDeep { limit: MAX_DEPTH });
        let folder = self.folder(parent, 0)?;
        if name.as_bytes() == OPAQUE {
            return self.clear(&folder, 0);
        }
        if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT) {
            return if matches!(hidden, b"" | b"." | b"..") {
                Ok(())
            } else {
                self.remove_lower(&folder, OsStr::from_bytes(hidden), 0)
            };
        }
        let existing = rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)
            .ok()
            .map(|stat| FileType::from_raw_mode(stat.st_mode));
        let keep = kind == EntryType::Directory && existing == Some(FileType::Directory);
        if existing.is_some() && !keep {
            self.root.remove_all(path)?;
        }
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        match kind {
            _ if keep => {}
            EntryType::Directory => rustix::fs::mkdirat(&folder, name, 0o755.into())?,
            EntryType::Symlink => rustix::fs::symlinkat(OsStr::from_bytes(&target), &folder, name)?,
            EntryType::Link => self.root.create(path, &InodeType::Hardlink(normal(&target)))?,
            // Only root can make a device node. To the inspection a FIFO is the same: not a file.
            EntryType::Char | EntryType::Block | EntryType::Fifo => {
                rustix::fs::mknodat(&folder, name, FileType::Fifo, 0o600.into(), 0)?
            }
            _ => {
                let mode = entry.header().mode().unwrap_or(0) & 0o111 | 0o644;
                let file = rustix::fs::openat(
                    &folder,
                    name,
                    OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
                    mode.into(),
                )?;
                self.copy(entry, file.into())?;
            }
        }
        self.own.insert(rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_ino);
        Ok(())
    }

    /// Opens a folder, creating it and, where the way leads through a dangling link, the link's target.
    fn folder(&self, path: &Path, links: usize) -> Result<OwnedFd> {
        let path = Path::new(".").join(path);
        let error = match self
            .root
            .resolve(&path)
            .or_else(|_| self.root.mkdir_all(&path, &Permissions::from_mode(0o755)))
        {
            Ok(handle) => return Ok(handle.into()),
            Err(error) => error,
        };
        let dangling = path.ancestors().find_map(|step| {
            Some(step.parent()?.join(self.root.readlink(step).ok()?))
                .filter(|_| self.root.resolve(step).is_err())
        });
        let target = dangling.filter(|_| links < 8).ok_or(error)?;
        self.folder(&normal(target.as_os_str().as_bytes()), links + 1)?;
        self.folder(&path, links + 8)
    }

    /// Runs of zeros become holes, so that a small layer cannot fill the disk with them.
    fn copy(&mut self, entry: &mut tar::Entry<'_, impl Read>, file: File) -> Result<()> {
        const MAX_SPARSE_FILE: u64 = 64 << 30;
        ensure!(
            entry.header().entry_type() != EntryType::GNUSparse || entry.size() <= MAX_SPARSE_FILE,
            Error::SparseFileTooLarge
        );
        let mut offset = 0;
        loop {
            let count = entry.read(&mut self.buffer)?;
            if count == 0 {
                ensure!(offset == entry.size(), Error::LayerCutShort);
                return Ok(file.set_len(offset)?);
            }
            if self.buffer[..count].chunks(4096).any(|page| *page != [0; 4096][..page.len()]) {
                file.write_all_at(&self.buffer[..count], offset)?;
            }
            offset += count as u64;
        }
    }

    fn clear(&self, folder: &OwnedFd, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_DEPTH, Error::FolderTooDeep { limit: MAX_DEPTH });
        let listing = rustix::fs::openat(
            folder,
            ".",
            OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        for entry in rustix::fs::Dir::new(listing)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => self.remove_lower(folder, OsStr::from_bytes(name), depth + 1)?,
            }
        }
        Ok(())
    }

    fn remove_lower(&self, folder: &OwnedFd, name: &OsStr, depth: usize) -> Result<()> {
        let Ok(stat) = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) else {
            return Ok(());
        };
        let is_folder = FileType::from_raw_mode(stat.st_mode) == FileType::Directory;
        if is_folder {
            self.clear(
                &rustix::fs::openat(
                    folder,
                    name,
                    OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                    Mode::empty(),
                )?,
                depth,
            )?;
        }
        if self.own.contains(&stat.st_ino) {
            return Ok(());
        }
        match rustix::fs::unlinkat(
            folder,
            name,
            if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() },
        ) {
            Err(Errno::NOTEMPTY) => Ok(()),
            result => Ok(result?),
        }
    }
}
