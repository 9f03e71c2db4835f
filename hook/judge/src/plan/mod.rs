//! Runs the policies in order and merges their decisions. Only a [`Plan`] reaches apply, and only
//! this module can make one.

mod grants;
mod outcome;
mod own_codes;
mod policy_set;

pub(crate) use grants::Sources;
pub use grants::is_code;
pub use outcome::{Attributed, Outcome, Reported, Verdict};
pub use own_codes::{OwnCode, SELF};
pub use policy_set::{Judgement, PolicySet, Run};

use cudagate_formats::ImagePath;
use cudagate_sdk::Position;
use std::path::PathBuf;

/// Actions that have passed their grants and agree with each other. The empty plan is the
/// baseline: the host's driver is added, and nothing is repaired.
#[derive(Debug, Default)]
pub struct Plan {
    driver: Option<DriverChoice>,
    mounts: Vec<GrantedMount>,
    library_paths: Vec<(ImagePath, Position)>,
}

/// A driver set, by the folder that holds its libcuda.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DriverChoice {
    Host,
    Image(ImagePath),
    Site(PathBuf),
}

#[derive(Debug)]
#[non_exhaustive]
pub struct GrantedMount {
    /// With links resolved, and within a grant. Apply opens it with links forbidden.
    pub source: PathBuf,
    pub destination: ImagePath,
}

impl Plan {
    fn add(&mut self, granted: grants::Granted) {
        match granted {
            grants::Granted::Driver(choice) => self.driver = Some(choice),
            grants::Granted::Mount(mount) => self.mounts.push(mount),
            grants::Granted::LibraryPath(path, position) => {
                self.library_paths.push((path, position))
            }
            grants::Granted::NotForApply => {}
        }
    }

    pub fn driver(&self) -> Option<&DriverChoice> {
        self.driver.as_ref()
    }

    pub fn mounts(&self) -> &[GrantedMount] {
        &self.mounts
    }

    pub fn library_paths(&self) -> &[(ImagePath, Position)] {
        &self.library_paths
    }
}
