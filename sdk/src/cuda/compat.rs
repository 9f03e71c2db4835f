//! Whether a forward-compatibility set works on a host.

use crate::{Brand, DriverSet, Gpu, Host, Source};

/// The host branches of the packages, for a libcuda that carries no note.
const BRANCHES: [((u32, u32), &[u32]); 8] = [
    ((11, 8), &[450, 470, 510, 515]),
    ((12, 2), &[470, 525]),
    ((12, 4), &[470, 525, 535]),
    ((12, 8), &[470, 535, 550, 560, 565]),
    ((12, 9), &[535, 550, 560, 565, 570, 575]),
    ((13, 0), &[535, 550, 565, 570, 575, 580]),
    ((13, 1), &[535, 550, 570, 575, 580, 590]),
    ((13, 2), &[535, 570, 580, 590, 595]),
];

/// For a package with neither a note nor a row above. Every row keeps the long-term and
/// production branches that were in support when it came out.
const LONG_LIVED_BRANCHES: [u32; 7] = [418, 450, 470, 525, 535, 550, 580];

/// `CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE`
const NOT_SUPPORTED_ON_DEVICE: u32 = 804;

/// Why `set` cannot serve `gpus` on this host, or `None` if it can. The host's own set always can.
pub fn obstacle<'a>(
    set: &DriverSet,
    host: &Host,
    mut gpus: impl Iterator<Item = &'a Gpu>,
) -> Option<String> {
    if set.id.source == Source::Host {
        return None;
    }
    let Some(driver) = &host.driver else {
        return Some("the host has no driver".into());
    };
    if set.version <= *driver {
        return Some(format!("it is not newer than the host's {driver}"));
    }
    if !set.has_jit {
        return Some(format!("it has no libnvidia-ptxjitcompiler.so.{}", set.version));
    }
    if !supports_branch(set, driver.major()) {
        return Some(format!("it does not support driver branch {}", driver.major()));
    }
    if let Some(gpu) = gpus.find(|gpu| !supports_brand(set, gpu.brand)) {
        return Some(format!("it does not work on {gpu}, whose brand is {}", gpu.brand));
    }
    // The trial saw every GPU, so on a mixed node it fails for one that the container lacks.
    let mixed = host.gpus.iter().any(|gpu| !supports_brand(set, gpu.brand));
    let excused = mixed && set.trial.code == Some(NOT_SUPPORTED_ON_DEVICE);
    (set.trial.went_wrong() && !excused).then(|| format!("its trial failed: {}", set.trial))
}

fn supports_branch(set: &DriverSet, branch: u32) -> bool {
    if let Some(branches) = set.note.as_ref().and_then(|note| note.branches.as_ref()) {
        return branches.contains(&branch);
    }
    let cuda = set.provides();
    let row = BRANCHES.iter().find(|(release, _)| *release == (cuda.major, cuda.minor));
    row.map_or(&LONG_LIVED_BRANCHES[..], |(_, branches)| branches).contains(&branch)
}

fn supports_brand(set: &DriverSet, brand: Brand) -> bool {
    match set.note.as_ref().and_then(|note| note.brands.as_ref()) {
        Some(numbers) => numbers.iter().any(|number| Brand::from_nvml(*number) == brand),
        None => !brand.is_consumer(),
    }
}
