//! Version numbers. None of them is ever a float: 12.10 is above 12.9.

use crate::ParseError;
use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

/// A dotted version of any length, such as a driver's `580.95.05`.
///
/// Parts compare as integers and the shorter side is padded with zeros. The spelling is kept,
/// because it is part of the driver's file names.
#[derive(Debug, Clone)]
pub struct Version {
    text: String,
    parts: Vec<u64>,
}

impl Version {
    /// The first part. For a driver this is its branch.
    pub fn major(&self) -> u32 {
        u32::try_from(self.part(0)).unwrap_or(u32::MAX)
    }

    /// The part at `index`, or 0 past the end.
    pub fn part(&self, index: usize) -> u64 {
        self.parts.get(index).copied().unwrap_or(0)
    }

    /// Whether this version begins with all the parts of `prefix`: 12.4.1 is a 12.4 and a 12.
    pub fn starts_with(&self, prefix: &Version) -> bool {
        prefix.parts.iter().enumerate().all(|(index, part)| self.part(index) == *part)
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl Default for Version {
    fn default() -> Self {
        Self { text: "0".into(), parts: vec![0] }
    }
}

impl FromStr for Version {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = || ParseError::new(text, "a version (digits and dots, such as 580.95.05)");
        let well_formed = text.starts_with(|c: char| c.is_ascii_digit())
            && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        if !well_formed {
            return Err(invalid());
        }
        let parts = text.split('.').filter(|part| !part.is_empty()).map(str::parse);
        let parts = parts.collect::<Result<_, _>>().map_err(|_| invalid())?;
        Ok(Self { text: text.to_owned(), parts })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        let indexes = 0..self.parts.len().max(other.parts.len());
        indexes.clone().map(|i| self.part(i)).cmp(indexes.map(|i| other.part(i)))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

as_text!(Version, "Digits and dots, such as 580.95.05");

macro_rules! major_minor {
    ($type:ident, $description:literal) => {
        #[doc = $description]
        #[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type {
            pub major: u32,
            pub minor: u32,
        }

        impl $type {
            pub const fn new(major: u32, minor: u32) -> Self {
                Self { major, minor }
            }
        }

        impl From<&Version> for $type {
            fn from(version: &Version) -> Self {
                Self::new(version.major(), u32::try_from(version.part(1)).unwrap_or(u32::MAX))
            }
        }

        impl From<$type> for Version {
            fn from(pair: $type) -> Self {
                Self { text: pair.to_string(), parts: vec![pair.major.into(), pair.minor.into()] }
            }
        }

        impl FromStr for $type {
            type Err = ParseError;

            /// A missing minor is 0, and parts after the minor are dropped.
            fn from_str(text: &str) -> Result<Self, ParseError> {
                Ok(Self::from(&text.parse::<Version>()?))
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}.{}", self.major, self.minor)
            }
        }

        as_text!($type, $description);
    };
}

major_minor!(CudaVersion, "A CUDA release, such as 13.2");
major_minor!(PtxVersion, "A version of the PTX instruction set, such as 9.2");
major_minor!(ComputeCapability, "A GPU's compute capability, such as 9.0");

impl CudaVersion {
    /// Decodes the integer that the driver API and NVML return, such as 13020.
    pub fn from_api(number: u32) -> Self {
        Self::new(number / 1000, number % 1000 / 10)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn parts_compare_as_integers() {
        assert!(version("12.10") > version("12.9"));
        assert!(version("580.95.05") < version("580.178.04"));
        assert_eq!(version("470.57.02"), version("470.57.2.0"));
        assert_eq!(version("470.57.02").to_string(), "470.57.02");
    }

    #[test]
    fn only_digits_and_dots_parse() {
        for text in ["", ".1", "v12", "470.x", "1 ", "99999999999999999999999"] {
            assert!(text.parse::<Version>().is_err(), "{text}");
        }
    }
}
