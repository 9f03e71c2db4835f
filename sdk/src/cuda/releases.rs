//! Which driver goes with which CUDA release.

use crate::{ComputeCapability, CudaVersion, PtxVersion, Version};

/// The Linux driver that shipped with each release. 12.7 exists only as a driver.
const RELEASES: [(u32, u32, &str); 25] = [
    (10, 0, "410.48"),
    (10, 1, "418.39"),
    (10, 2, "440.33"),
    (11, 0, "450.36.06"),
    (11, 1, "455.23"),
    (11, 2, "460.27.03"),
    (11, 3, "465.19.01"),
    (11, 4, "470.42.01"),
    (11, 5, "495.29.05"),
    (11, 6, "510.39.01"),
    (11, 7, "515.43.04"),
    (11, 8, "520.61.05"),
    (12, 0, "525.60.13"),
    (12, 1, "530.30.02"),
    (12, 2, "535.54.03"),
    (12, 3, "545.23.06"),
    (12, 4, "550.54.14"),
    (12, 5, "555.42.02"),
    (12, 6, "560.28.03"),
    (12, 7, "565.57.01"),
    (12, 8, "570.26"),
    (12, 9, "575.51.03"),
    (13, 0, "580.65.06"),
    (13, 1, "590.44.01"),
    (13, 2, "595.45.04"),
];

/// The newest release in this table.
pub const NEWEST: CudaVersion = CudaVersion::new(13, 2);

/// Every known release with its first driver, oldest first.
pub fn all() -> impl DoubleEndedIterator<Item = (CudaVersion, Version)> {
    RELEASES.iter().map(|&(major, minor, driver)| {
        (CudaVersion::new(major, minor), driver.parse().unwrap_or_default())
    })
}

/// The CUDA version of a driver's branch. For a branch newer than the table, a lower bound.
pub fn cuda_of_driver(driver: &Version) -> CudaVersion {
    let release = all().rev().find(|(_, first)| first.major() <= driver.major());
    release.map_or(CudaVersion::new(9, 2), |(cuda, _)| cuda)
}

/// Whether a driver is from a branch after the table's last.
pub fn is_newer_than_known(driver: &Version) -> bool {
    all().next_back().is_some_and(|(_, newest)| driver.major() > newest.major())
}

/// The lowest driver that provides a release, if it is known.
pub fn lowest_driver(cuda: CudaVersion) -> Option<Version> {
    all().find(|(release, _)| *release >= cuda).map(|(_, driver)| driver)
}

/// The release that introduced a PTX version, which is the oldest that can compile it.
pub fn cuda_of_ptx(isa: PtxVersion) -> CudaVersion {
    match (isa.major, isa.minor) {
        (..=5, _) | (6, ..=2) => CudaVersion::new(9, 0),
        (6, minor) => CudaVersion::new(10, minor - 3),
        (7..=8, minor @ ..=5) | (7, minor) | (9, minor) => CudaVersion::new(isa.major + 4, minor),
        // 12.6 kept PTX 8.5, so the numbers are one apart for the rest of CUDA 12.
        (8, minor) => CudaVersion::new(12, minor.saturating_add(1)),
        _ => CudaVersion::new(NEWEST.major, NEWEST.minor + 1),
    }
}

/// The oldest GPU that a major release's runtime supports.
pub fn oldest_gpu(cuda_major: u32) -> ComputeCapability {
    match cuda_major {
        ..=11 => ComputeCapability::new(3, 0),
        12 => ComputeCapability::new(5, 0),
        _ => ComputeCapability::new(7, 5),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ptx_versions_map_to_their_releases() {
        for (isa, cuda) in
            [("6.5", "10.2"), ("7.8", "11.8"), ("8.4", "12.4"), ("8.8", "12.9"), ("9.2", "13.2")]
        {
            assert_eq!(cuda_of_ptx(isa.parse().unwrap()).to_string(), cuda);
        }
    }

    #[test]
    fn a_branch_has_one_release_whatever_its_minor() {
        assert_eq!(cuda_of_driver(&"550.40.07".parse().unwrap()).to_string(), "12.4");
        assert_eq!(lowest_driver(CudaVersion::new(13, 0)).unwrap().as_str(), "580.65.06");
        assert_eq!(lowest_driver(CudaVersion::new(14, 0)), None);
    }
}
