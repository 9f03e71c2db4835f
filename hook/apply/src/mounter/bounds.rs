//! Nothing is written into a volume, and no mount is made that would propagate to the host.

use super::Mounter;
use crate::error::{Error, Result};
use cudagate_image::Folder;
use cudagate_judge::{Volume, VolumeKind};
use cudagate_system::ensure;
use cudagate_system::mounts::{self, fd_path, mount_id};
use rustix::mount::MountPropagationFlags;
use std::os::fd::OwnedFd;
use std::rc::Rc;

impl Mounter<'_> {
    /// Whether what is written in a folder goes away with the container: it is on the root
    /// filesystem, or on a tmpfs that the runtime or cudagate made.
    pub(super) fn is_scratch(&self, folder: &Folder) -> bool {
        let Some(id) = self.view.folder_fd(folder).ok().and_then(|fd| mount_id(&*fd)) else {
            return false;
        };
        let runtimes_tmpfs = || {
            let covers = |volume: &&Volume| {
                self.view
                    .resolve(&volume.destination)
                    .is_some_and(|path| folder.path.is_within(&path))
            };
            let last = self.container.volumes.iter().rfind(covers);
            last.is_some_and(|volume| volume.kind == VolumeKind::Tmpfs)
                && self.mounts.find(id).is_some_and(|mount| mount.kind == "tmpfs")
        };
        id == self.root_mount || self.own.iter().any(|(own, _)| *own == id) || runtimes_tmpfs()
    }

    pub fn can_create_in(&self, folder: &Folder) -> bool {
        let writable = |fd: Rc<OwnedFd>| {
            rustix::fs::accessat(
                &*fd,
                ".",
                rustix::fs::Access::WRITE_OK,
                rustix::fs::AtFlags::EACCESS,
            )
            .is_ok()
        };
        self.is_scratch(folder) && self.view.folder_fd(folder).is_ok_and(writable)
    }

    /// Makes sure that a mount on `point` stays in this namespace.
    pub(super) fn contain(&self, point: &OwnedFd) -> Result<()> {
        ensure!(!mounts::is_kernel_filesystem(point)?, Error::KernelFilesystem);
        self.stop_propagation(point)
    }

    pub(super) fn stop_propagation(&self, point: &OwnedFd) -> Result<()> {
        let id = mount_id(point).ok_or(Error::NoMount)?;
        match self.mounts.find(id) {
            Some(mount) if mount.shared && id == self.root_mount => {
                // The runtime gives the root its propagation afterwards.
                Ok(rustix::mount::mount_change(
                    fd_path(&*self.fd(self.view.top())?),
                    MountPropagationFlags::DOWNSTREAM,
                )?)
            }
            Some(mount) if mount.shared => Err(Error::SharedVolume),
            Some(_) => Ok(()),
            None if self.own.iter().any(|(own, _)| *own == id) => Ok(()),
            // It was made since the table was read, as the binds in a mirrored folder are.
            None => match mounts::MountTable::default().find(id) {
                Some(mount) if mount.shared => Err(Error::SharedVolume),
                Some(_) => Ok(()),
                None => Err(Error::NoMount),
            },
        }
    }
}
