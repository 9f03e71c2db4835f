//! What the image says it needs, in `NVIDIA_REQUIRE_*`.

use cudagate_sdk::cuda::releases;
use cudagate_sdk::require::{self, Invalid, Requirement, Subject};
use cudagate_sdk::{CudaVersion, DriverSet, Gpu, Input};

pub enum Declared {
    Met,
    /// The set is older than declared, and the container starts all the same.
    Relaxed {
        requirement: Requirement,
        because: &'static str,
    },
    /// `gpu` is the index of the first GPU that it fails for.
    Unmet {
        requirement: Requirement,
        gpu: Option<u32>,
    },
    Invalid(String),
}

impl Declared {
    pub fn refuses(&self) -> bool {
        matches!(self, Self::Unmet { .. } | Self::Invalid(_))
    }
}

pub fn judge(input: &Input, set: &DriverSet, shown_to_run: bool, strict: bool) -> Declared {
    let requirements = match require::collect(&input.container.env) {
        Ok(requirements) => requirements,
        Err(Invalid(text)) => return Declared::Invalid(text),
    };
    let Some(driver) = &input.host.driver else { return Declared::Met };
    let mut gpus: Vec<Option<&Gpu>> = input.gpus().map(Some).collect();
    if gpus.is_empty() {
        gpus.push(None);
    }
    let mut outcome = Declared::Met;
    for requirement in requirements {
        for &gpu in &gpus {
            let subject = Subject { cuda: set.provides(), driver, gpu };
            if requirement.holds_on_its_merits(subject) == Ok(true) {
                continue;
            }
            let as_written = match requirement.holds(subject) {
                Ok(holds) => holds,
                Err(Invalid(atom)) => {
                    return Declared::Invalid(format!("`{atom}` in {}", requirement.variable));
                }
            };
            let holds_with =
                |cuda| requirement.holds_on_its_merits(Subject { cuda, ..subject }) == Ok(true);
            let same_major = holds_with(CudaVersion::new(subject.cuda.major, u32::MAX));
            let unknown_driver = set.cuda.is_none() && releases::is_newer_than_known(&set.version);
            let because = if unknown_driver && requirement.cuda_floor().is_some_and(holds_with) {
                "this driver is newer than cudagate knows, and may provide it"
            } else if !strict && shown_to_run && (same_major || as_written) {
                "the image's code was inspected and runs on it"
            } else if !strict && as_written && same_major {
                // NVIDIA's toolkit starts these, and minor-version compatibility usually holds.
                "the image admits this driver branch, though it counts on compat libraries"
            } else {
                return Declared::Unmet { requirement, gpu: gpu.map(|gpu| gpu.index) };
            };
            outcome = Declared::Relaxed { requirement: requirement.clone(), because };
        }
    }
    outcome
}
