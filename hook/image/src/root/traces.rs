//! What was seen on volumes, so that a later start can tell whether it would see the same.

use super::seen::Child;
use super::{Folder, ImageRoot};
use cudagate_formats::ImagePath;
use cudagate_system::files::Identity;
use serde::{Deserialize, Serialize};
use std::rc::Rc;

const MAX_TRACES: usize = 2000;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Trace(ImagePath, PathState);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum PathState {
    Absent,
    File(Identity),
    Link(Vec<u8>),
    /// With its names, if it was listed.
    Folder(Option<Vec<String>>),
}

fn sight(child: Option<&Child>, names: impl FnOnce(&Folder) -> Option<Vec<String>>) -> PathState {
    match child {
        None => PathState::Absent,
        Some(Child::File(file)) => PathState::File(file.identity()),
        Some(Child::Link(target)) => PathState::Link(target.to_vec()),
        Some(Child::Folder(folder)) => PathState::Folder(names(folder)),
    }
}

impl ImageRoot {
    /// All that has been looked up in `mounts`. `None` if that is too much, or is still changing.
    pub fn traces(&self, mounts: &[ImagePath]) -> Option<Vec<Trace>> {
        let (mut traces, mut folders) = (Vec::new(), vec![self.top.clone()]);
        while let Some(folder) = folders.pop() {
            for (name, child) in &*folder.children.borrow() {
                let path = folder.path.join(name);
                let is_inside = mounts.iter().any(|mount| path.is_within(mount));
                match child {
                    Some(Child::Folder(below))
                        if is_inside || mounts.iter().any(|mount| mount.is_within(&path)) =>
                    {
                        folders.push(Rc::clone(below))
                    }
                    Some(Child::File(file)) if is_inside && !file.identity().has_settled() => {
                        return None;
                    }
                    _ => {}
                }
                let listed = |folder: &Folder| {
                    folder.listing.borrow().as_ref().map(|listing| listing.names.clone())
                };
                traces.extend(is_inside.then(|| Trace(path, sight(child.as_ref(), listed))));
            }
            (traces.len() <= MAX_TRACES).then_some(())?;
        }
        Some(traces)
    }

    pub fn still_shows(&self, Trace(path, then): &Trace) -> bool {
        let child = self
            .folder(path.parent().as_bytes())
            .map(|folder| self.child(&folder, path.name().as_bytes()));
        let names = |folder: &Folder| {
            matches!(then, PathState::Folder(Some(_))).then(|| self.list(folder).names.clone())
        };
        matches!(child, Some(Ok(child)) if sight(child.as_ref(), names) == *then)
    }
}
