//! Where an image has GPU code and packages, whatever the command and the node.
//!
//! It is made for each layer by one walk, and cached by the layer's identity. Its paths are only
//! leads: what is there now is read through the container's own root, where a later layer may have
//! replaced or removed it.

pub mod own_layer;
mod survey;

pub use survey::is_tied;

use crate::tree::{Layers, Tree};
use crate::{Error, Reader};
use cudagate_formats::ImagePath;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use survey::Survey;

/// Of each list.
const MAX_PATHS: usize = 2048;
/// How long the ranks of a job may take to start.
const JOB_START_SECONDS: i64 = 60;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Index {
    /// ELF files that hold GPU code, or link or name a library of the driver or the toolkit.
    pub files: BTreeSet<ImagePath>,
    /// Folders of Python packages.
    pub sites: BTreeSet<ImagePath>,
    /// The prefixes of conda environments.
    pub conda: BTreeSet<ImagePath>,
    /// Folders with toolkit libraries in them.
    pub toolkit: BTreeSet<ImagePath>,
    /// Whether a limit ended the walk, or a list.
    pub is_cut: bool,
    work: u32,
}

impl Index {
    pub fn of(
        reader: &Reader,
        layers: Option<&mut Layers>,
        mounts: &[ImagePath],
    ) -> Result<Self, Error> {
        let (top, limit) = (ImagePath::new("/"), reader.root.budget.limits.survey);
        let walk = |tree: &dyn Tree, mounts| Survey::new(tree, mounts, limit).run(&top);
        if mounts.contains(&top) {
            return Ok(Self::default());
        }
        let Some(layers) = layers else {
            let (tree, now) = (&*reader.root.tree, || jiff::Timestamp::now().as_second());
            let Some(job_key) = tree.job_key() else { return walk(tree, mounts) };
            let is_recent =
                |(made, _): &(i64, Self)| (0..JOB_START_SECONDS).contains(&(now() - made));
            let make = || walk(tree, mounts).map(|index| ((now(), index), true));
            let name = reader.entry_name("layer", &format!("{job_key} {mounts:?} {limit}"));
            return reader.shared(&name, is_recent, make).map(|(_, index)| index);
        };
        let mut index = Self::default();
        // Each is dropped in turn, with the folders that it holds open.
        for tree in layers.own.drain(..) {
            index.add(walk(&*tree, mounts)?);
        }
        for (identity, tree) in layers.fixed.drain(..) {
            if index.work >= limit {
                index.is_cut = true;
                break;
            }
            let name = reader.entry_name("layer", &format!("{identity:?} {limit}"));
            index.add(reader.shared(
                &name,
                |_| true,
                || walk(&*tree, &[]).map(|index| (index, true)),
            )?);
        }
        Ok(index)
    }

    /// Adds a folder of a volume, which gets a tenth of the work that an image does.
    pub fn add_folder(
        &mut self,
        reader: &Reader,
        folder: &ImagePath,
        depth: usize,
    ) -> Result<(), Error> {
        let limit = reader.root.budget.limits.survey;
        if self.work >= 2 * limit {
            self.is_cut = true;
            return Ok(());
        }
        self.add(Survey::new(&*reader.root.tree, &[], limit / 10).with_depth(depth).run(folder)?);
        Ok(())
    }

    fn add(&mut self, other: Self) {
        self.is_cut |= other.is_cut;
        self.work = self.work.saturating_add(other.work);
        let lists = [
            (&mut self.files, other.files),
            (&mut self.sites, other.sites),
            (&mut self.conda, other.conda),
            (&mut self.toolkit, other.toolkit),
        ];
        for (own, more) in lists {
            own.extend(more);
            while own.len() > MAX_PATHS {
                self.is_cut = own.pop_last().is_some();
            }
        }
    }
}
