//! Volumes as the container will see them, before the runtime has mounted any.

use super::seen::Child;
use super::{Entry, FOLDER, Folder, Found, ImageRoot};
use crate::image::ImagePath;
use rustix::fs::{Mode, OFlags};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

impl ImageRoot {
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
}
