//! Decides where in the container something may be created or mounted, and does it.
//!
//! Nothing is written into a volume, and no mount is made that would propagate to the host.

use super::bind::{self, Access, Spot};
use crate::container::Spec;
use crate::image::{Folder, Found, ImagePath, ImageRoot, Reader};
use crate::mounts::{self, fd_path, mount_id};
use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags};
use std::ffi::{CString, OsStr};
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

/// The name of cudagate's tmpfs, and of the folder it is mounted on.
const WORK: &str = "cudagate";
/// Where that folder may go. In the runtime's own `/dev` it leaves no trace in the image.
const WORK_PARENTS: [&str; 5] = ["/dev", "/run", "/mnt", "/opt", "/"];
const MAX_MIRRORED: usize = 2048;

pub struct Mounter<'a> {
    reader: &'a Reader,
    spec: &'a Spec,
    /// The container's files as they are now. It is replaced after a change that could matter.
    pub view: ImageRoot,
    root_mount: u64,
    /// The tmpfs mounts made here, with their ids.
    own: Vec<(u64, Rc<OwnedFd>)>,
    pub work_path: ImagePath,
}

/// Whether cudagate has been through this container already, as when it is registered twice.
pub fn has_run(reader: &Reader, spec: &Spec) -> bool {
    let engines = |path: &ImagePath| {
        spec.mounts.iter().any(|mount| {
            reader.root.resolve(&ImagePath::from_spec(mount.destination())).as_ref() == Some(path)
        })
    };
    WORK_PARENTS
        .iter()
        .filter_map(|parent| reader.root.folder(ImagePath::new(parent).join(WORK).as_bytes()))
        .any(|folder| {
            let mount =
                reader.root.folder_fd(&folder).and_then(|fd| reader.mounts.find(mount_id(&*fd)?));
            mount.is_some_and(|mount| {
                mount.kind == "tmpfs" && mount.source == WORK && mount.point.ends_with(WORK)
            }) && !engines(&folder.path)
        })
}

impl<'a> Mounter<'a> {
    pub fn new(reader: &'a Reader, spec: &'a Spec) -> Result<Self> {
        let view = reader.root.afresh();
        let top = view.folder_fd(view.top()).context("cannot open the root filesystem")?;
        let root_mount = mount_id(&*top)
            .context("the kernel gives no mount ids; cudagate needs Linux 4.18 or later")?;
        let mut mounter = Self {
            reader,
            spec,
            view,
            root_mount,
            own: Vec::new(),
            work_path: ImagePath::new("/"),
        };
        mounter.make_work_folder().context("cannot find a place for cudagate's tmpfs")?;
        Ok(mounter)
    }

    fn make_work_folder(&mut self) -> Result<()> {
        // First where it takes no more than a mkdir, and then where a folder has to be mirrored.
        for (mirror, parent) in
            [false, true].into_iter().flat_map(|mirror| WORK_PARENTS.map(|parent| (mirror, parent)))
        {
            let Some(folder) = self.view.folder(parent) else { continue };
            let path = folder.path.join(WORK);
            let free = !matches!(self.view.walk(&folder, WORK), Some(Found::File(_)) | None)
                && self.view.resolve(&path).as_ref() == Some(&path);
            let usable = if mirror {
                self.is_scratch(&folder) && parent != "/"
            } else {
                self.can_create_in(&folder)
            };
            if free && usable {
                let (folder, name) = self.mount_point(&path, true)?;
                self.mount_tmpfs(
                    Spot { folder: folder.as_fd(), name: OsStr::from_bytes(&name) },
                    0o755,
                )?;
                self.own.rotate_right(1);
                self.work_path = path;
                return Ok(rustix::fs::mkdirat(self.work(), "lib", 0o755.into())?);
            }
        }
        bail!("none of {} can hold it", WORK_PARENTS.join(", "))
    }

    pub fn work(&self) -> &OwnedFd {
        &self.own[0].1
    }

    /// Forgets what was seen of the container's files.
    pub fn refresh(&mut self) {
        self.view = self.view.afresh();
    }

    fn fd(&self, folder: &Folder) -> Result<Rc<OwnedFd>> {
        self.view.folder_fd(folder).with_context(|| format!("cannot open {}", folder.path))
    }

    /// Whether what is written in a folder goes away with the container: it is on the root
    /// filesystem, or on a tmpfs that the runtime or cudagate made.
    fn is_scratch(&self, folder: &Folder) -> bool {
        let Some(id) = self.view.folder_fd(folder).and_then(|fd| mount_id(&*fd)) else {
            return false;
        };
        let runtimes_tmpfs = || {
            let covers = |mount: &&oci_spec::runtime::Mount| {
                self.view
                    .resolve(&ImagePath::from_spec(mount.destination()))
                    .is_some_and(|path| folder.path.is_within(&path))
            };
            let last = self.spec.mounts.iter().rfind(covers);
            last.is_some_and(|mount| {
                mount.typ().as_deref() == Some("tmpfs") && self.spec.bind_source(mount).is_none()
            }) && self.reader.mounts.find(id).is_some_and(|mount| mount.kind == "tmpfs")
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
        self.is_scratch(folder) && self.view.folder_fd(folder).is_some_and(writable)
    }

    /// Makes sure that a mount on `point` stays in this namespace.
    fn contain(&self, point: &OwnedFd) -> Result<()> {
        ensure!(!mounts::is_kernel_filesystem(point), "it is in /proc, /sys or the like");
        let id = mount_id(point).context("it is on no mount")?;
        match self.reader.mounts.find(id) {
            Some(mount) if mount.shared && id == self.root_mount => {
                // The runtime gives the root its propagation afterwards.
                Ok(rustix::mount::mount_change(
                    fd_path(&*self.fd(self.view.top())?),
                    MountPropagationFlags::DOWNSTREAM,
                )?)
            }
            Some(mount) if mount.shared => {
                bail!(
                    "it is in a volume with shared propagation, so the mount would reach the host; mount the volume with rslave or rprivate"
                )
            }
            _ => Ok(()),
        }
    }

    fn mount_tmpfs(&mut self, spot: Spot<'_>, mode: u32) -> Result<Rc<OwnedFd>> {
        let point = spot.open()?;
        self.contain(&point)?;
        let mount = |extra: &str| -> Result<()> {
            let options = CString::new(format!("mode={mode:o},size=32m{extra}"))?;
            Ok(rustix::mount::mount(
                WORK,
                fd_path(&point),
                "tmpfs",
                MountFlags::NOSUID | MountFlags::NODEV,
                &*options,
            )?)
        };
        match self.spec.linux.mount_label.as_deref().filter(|label| !label.is_empty()) {
            Some(label) => mount(&format!(",context=\"{label}\"")).or_else(|_| mount("")),
            None => mount(""),
        }?;
        let mounted = Rc::new(spot.open()?);
        let id = mount_id(&*mounted)
            .filter(|id| Some(*id) != mount_id(&point) && self.reader.mounts.find(*id).is_none());
        self.own.push((
            id.context("the folder was replaced while it was being mounted on")?,
            mounted.clone(),
        ));
        self.refresh();
        Ok(mounted)
    }

    /// Makes room in a folder that cannot be written: a tmpfs goes over it, and each of its
    /// entries is bound into that. Unlike an overlay, this keeps the mounts below it.
    fn mirror(&mut self, folder: &Folder) -> Result<Rc<OwnedFd>> {
        ensure!(
            folder.path != ImagePath::new("/"),
            "the root filesystem is read-only, and has no such folder; create it in the image"
        );
        let (original, listing) = (self.fd(folder)?, self.view.list(folder));
        ensure!(
            listing.names.len() <= MAX_MIRRORED,
            "{} is read-only, and too large to mirror",
            folder.path
        );
        let parent = self.fd(&*self
            .view
            .folder(folder.path.parent().as_bytes())
            .context("its parent is gone")?)?;
        let mode = rustix::fs::fstat(&*original)?.st_mode & 0o7777;
        let mirror =
            self.mount_tmpfs(Spot { folder: parent.as_fd(), name: folder.path.name_os() }, mode)?;
        for name in listing.names.iter().map(OsStr::new) {
            let entry = Spot { folder: original.as_fd(), name }.open()?;
            let spot = Spot { folder: mirror.as_fd(), name };
            match FileType::from_raw_mode(rustix::fs::fstat(&entry)?.st_mode) {
                FileType::Symlink => rustix::fs::symlinkat(
                    rustix::fs::readlinkat(&entry, "", Vec::new())?,
                    &*mirror,
                    name,
                )?,
                kind => {
                    create(spot, kind == FileType::Directory)?;
                    bind::bind(&entry, spot, &spot.open()?, Access::Unchanged)?;
                    if self.spec.is_read_only() && mount_id(&entry) == mount_id(&*original) {
                        bind::restrict(&spot.open()?, MountFlags::RDONLY)?;
                    }
                }
            }
        }
        Ok(mirror)
    }

    /// Finds or creates a file or folder to mount on, and returns its folder and name.
    fn mount_point(&mut self, path: &ImagePath, is_folder: bool) -> Result<(Rc<OwnedFd>, Vec<u8>)> {
        let (folder, mut names) = match self.view.walk(self.view.top(), path.as_bytes()) {
            Some(Found::Missing(folder, names)) => (folder, names),
            Some(Found::Folder(folder)) if is_folder && folder.path != ImagePath::new("/") => {
                return self.existing(&folder.path);
            }
            Some(Found::File(entry)) if !is_folder => return self.existing(&entry.path),
            Some(Found::Folder(folder)) => {
                bail!("in the container it is the folder {}", folder.path)
            }
            Some(Found::File(entry)) => bail!("in the container it is the file {}", entry.path),
            None => bail!("in the container the path loops or leads through a file"),
        };
        ensure!(
            self.is_scratch(&folder),
            "{} is in a volume, and nothing is created in a volume; create the mount point there first",
            folder.path
        );
        let mut here =
            if self.can_create_in(&folder) { self.fd(&folder)? } else { self.mirror(&folder)? };
        let last = names.pop().context("the path is empty")?;
        for name in names {
            let spot = Spot { folder: here.as_fd(), name: OsStr::from_bytes(&name) };
            create(spot, true)?;
            here = Rc::new(rustix::fs::openat(
                &*here,
                spot.name,
                OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                Mode::empty(),
            )?);
        }
        create(Spot { folder: here.as_fd(), name: OsStr::from_bytes(&last) }, is_folder)?;
        self.view.forget(&folder);
        Ok((here, last))
    }

    fn existing(&self, path: &ImagePath) -> Result<(Rc<OwnedFd>, Vec<u8>)> {
        let parent = self.view.folder(path.parent().as_bytes()).context("its folder is gone")?;
        Ok((self.fd(&parent)?, path.name_os().as_bytes().to_vec()))
    }

    /// Mounts at a path, following its links and creating it if need be.
    pub fn mount(
        &mut self,
        source: &OwnedFd,
        destination: &ImagePath,
        access: Access,
    ) -> Result<()> {
        let is_folder =
            FileType::from_raw_mode(rustix::fs::fstat(source)?.st_mode) == FileType::Directory;
        let (folder, name) = self.mount_point(destination, is_folder)?;
        self.bind(source, Spot { folder: folder.as_fd(), name: OsStr::from_bytes(&name) }, access)?;
        if is_folder {
            self.refresh();
        }
        Ok(())
    }

    /// Mounts over the very file or link at a path whose folder has its links resolved.
    pub fn cover(&self, source: &OwnedFd, path: &ImagePath) -> Result<()> {
        let (folder, name) = self.existing(path)?;
        self.bind(
            source,
            Spot { folder: folder.as_fd(), name: OsStr::from_bytes(&name) },
            Access::ReadOnly,
        )
    }

    fn bind(&self, source: &OwnedFd, spot: Spot<'_>, access: Access) -> Result<()> {
        let point = spot.open()?;
        self.contain(&point)?;
        Ok(bind::bind(source, spot, &point, access)?)
    }

    /// Mounts a library in the work folder's `lib`, with links to it.
    pub fn add_library(&self, source: &OwnedFd, file_name: &str, links: &[&str]) -> Result<()> {
        let lib = Spot { folder: self.work().as_fd(), name: OsStr::new("lib") }.open()?;
        let spot = Spot { folder: lib.as_fd(), name: OsStr::new(file_name) };
        create(spot, false)?;
        bind::bind(source, spot, &spot.open()?, Access::ReadOnly)?;
        for link in links.iter().filter(|link| **link != file_name) {
            rustix::fs::symlinkat(file_name, &lib, *link)?;
        }
        Ok(())
    }

    /// Writes a file in the work folder.
    pub fn stage(&self, name: &str, contents: &[u8]) -> Result<OwnedFd> {
        Ok(write_new(Spot { folder: self.work().as_fd(), name: OsStr::new(name) }, contents)?)
    }

    /// Replaces a file by rename, so that the workload can replace it again. A link of that name is
    /// replaced and not followed. Returns false where nothing can be written.
    pub fn replace(&mut self, path: &ImagePath, contents: &[u8]) -> Result<bool> {
        let folder = match self.view.walk(self.view.top(), path.parent().as_bytes()) {
            Some(Found::Folder(folder)) if self.can_create_in(&folder) => self.fd(&folder)?,
            Some(Found::Missing(above, _)) if self.can_create_in(&above) => {
                let (above, name) = self.mount_point(&path.parent(), true)?;
                Rc::new(Spot { folder: above.as_fd(), name: OsStr::from_bytes(&name) }.open()?)
            }
            _ => return Ok(false),
        };
        // Containers can share one root filesystem.
        let temporary = format!(
            ".cudagate-{}-{}",
            std::process::id(),
            jiff::Timestamp::now().subsec_nanosecond()
        );
        let written =
            write_new(Spot { folder: folder.as_fd(), name: OsStr::new(&temporary) }, contents);
        let renamed = written.and_then(|_| {
            Ok(rustix::fs::renameat(&*folder, &temporary, &*folder, path.name_os())?)
        });
        if renamed.is_err() {
            _ = rustix::fs::unlinkat(&*folder, &temporary, rustix::fs::AtFlags::empty());
        }
        match renamed.as_ref().map_err(Errno::from_io_error) {
            // The file is a mount point, or the disk is full.
            Err(Some(Errno::BUSY | Errno::NOSPC | Errno::DQUOT)) => Ok(false),
            _ => renamed.map(|()| true).with_context(|| format!("cannot write {path}")),
        }
    }

    /// Makes cudagate's own mounts read-only.
    pub fn finish(self) -> Result<()> {
        self.own
            .iter()
            .try_for_each(|(_, mount)| bind::restrict(mount, MountFlags::RDONLY))
            .context("cannot make cudagate's tmpfs read-only")
    }
}

/// Another container on the same root filesystem may have got there first.
fn create(spot: Spot<'_>, is_folder: bool) -> rustix::io::Result<()> {
    let created = match is_folder {
        true => rustix::fs::mkdirat(spot.folder, spot.name, 0o755.into()),
        false => {
            rustix::fs::mknodat(spot.folder, spot.name, FileType::RegularFile, 0o644.into(), 0)
        }
    };
    created.or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })
}

fn write_new(spot: Spot<'_>, contents: &[u8]) -> std::io::Result<OwnedFd> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    std::fs::File::from(rustix::fs::openat(spot.folder, spot.name, flags, 0o644.into())?)
        .write_all(contents)?;
    // A file that is open for writing would keep its filesystem from becoming read-only.
    Ok(spot.open()?)
}
