//! The filesystem that really holds a file, which is the part of a cache key that makes an inode
//! number mean something.
//!
//! An image cannot choose a file's inode or ctime on a filesystem that it was unpacked into. It
//! can where it *is* the filesystem (squashfs, erofs, FUSE, a loop device), so nothing from those
//! is cached.

use cudagate_system::mounts::{self, MountTable};
use rustix::fs::{Mode, OFlags};
use std::collections::BTreeSet;
use std::os::fd::OwnedFd;

const ZFS_SUPER_MAGIC: u32 = 0x2fc1_2fc1;
const HONEST: [u32; 7] = [
    libc::EXT4_SUPER_MAGIC as _,
    libc::XFS_SUPER_MAGIC as _,
    libc::BTRFS_SUPER_MAGIC as _,
    libc::F2FS_SUPER_MAGIC as _,
    libc::BCACHEFS_SUPER_MAGIC as _,
    libc::TMPFS_MAGIC as _,
    ZFS_SUPER_MAGIC,
];
const OVERLAY: u32 = libc::OVERLAYFS_SUPER_MAGIC as _;
const LOOP_MAJOR: u32 = 7;

/// Names the filesystems behind a file, if they are all honest. An overlay gets a new device
/// number with each container, so it goes by those of its layers.
pub fn of(file: &OwnedFd, table: &MountTable) -> Option<String> {
    if mounts::filesystem_type(file)? != OVERLAY {
        return honest_device(file).map(|device| format!("{device:x}"));
    }
    let mount = table.find(mounts::mount_id(file)?)?;
    let mut devices = BTreeSet::new();
    for (key, value) in mount.options.split(',').filter_map(|option| option.split_once('=')) {
        if matches!(key, "lowerdir" | "lowerdir+" | "datadir+" | "upperdir") {
            for layer in value.split(':').filter(|layer| !layer.is_empty()) {
                // With many layers, docker and podman name them relative to their own folder.
                let path = mount
                    .point
                    .ancestors()
                    .nth(2)
                    .unwrap_or(&mount.point)
                    .join(mounts::unescape(layer));
                if !devices.contains(&rustix::fs::stat(&path).ok()?.st_dev) {
                    devices.insert(honest_device(
                        &rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
                            .ok()?,
                    )?);
                }
            }
        }
    }
    (!devices.is_empty()).then(|| format!("overlay{devices:x?}"))
}

fn honest_device(fd: &OwnedFd) -> Option<u64> {
    let device = rustix::fs::fstat(fd).ok()?.st_dev;
    (HONEST.contains(&mounts::filesystem_type(fd)?) && rustix::fs::major(device) != LOOP_MAJOR)
        .then_some(device)
}
