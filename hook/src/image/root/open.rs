//! Opens the container's files, and only the very ones that were seen.

use super::{Entry, ImageRoot};
use crate::elf::{Bytes, Source};
use crate::files::Identity;
use crate::mounts;
use rustix::fs::{Mode, OFlags};
use std::fs::File;
use std::os::fd::OwnedFd;

impl ImageRoot {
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
    pub fn open_file(&self, entry: &Entry) -> Option<Source> {
        let handle = self
            .handle(entry)
            .filter(|handle| entry.is_regular() && !mounts::is_kernel_filesystem(handle))?;
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let fd = rustix::fs::open(mounts::fd_path(&handle), flags, Mode::empty()).ok()?;
        Some(File::from(fd).into())
    }

    /// The first `limit` bytes of a regular file.
    pub fn read(&self, entry: &Entry, limit: usize) -> Option<Vec<u8>> {
        let size = usize::try_from(entry.stat.st_size).unwrap_or(0);
        Some(self.open_file(entry)?.up_to(0, size.min(limit)))
    }

    /// The text of a small file; empty if there is none.
    pub fn text(&self, path: impl AsRef<[u8]>) -> String {
        let bytes = self.file(path).and_then(|entry| self.read(&entry, 64 << 10));
        String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
    }
}
