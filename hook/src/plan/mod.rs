//! Runs the policies in order and merges their decisions. Only a [`Plan`] reaches apply, and only
//! this module can make one.

mod grants;
mod judge;
mod outcome;

pub use grants::{Sources, is_code};
pub use judge::{Judgement, Panel, Run};
pub use outcome::{Attributed, Outcome, Reported, Verdict};

use crate::image::ImagePath;
use cudagate_sdk::{Position, SetId};
use std::path::PathBuf;

/// Actions that have passed their grants and agree with each other. The empty plan is the
/// baseline: the host's driver is added, and nothing is repaired.
#[derive(Debug, Default)]
pub struct Plan {
    driver: Option<SetId>,
    mounts: Vec<GrantedMount>,
    library_paths: Vec<(ImagePath, Position)>,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct GrantedMount {
    /// With links resolved, and within a grant. Apply opens it with links forbidden.
    pub source: PathBuf,
    pub destination: ImagePath,
}

impl Plan {
    pub fn driver(&self) -> Option<&SetId> {
        self.driver.as_ref()
    }

    pub fn mounts(&self) -> &[GrantedMount] {
        &self.mounts
    }

    pub fn library_paths(&self) -> &[(ImagePath, Position)] {
        &self.library_paths
    }
}
