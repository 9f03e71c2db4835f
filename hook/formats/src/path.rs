use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// An absolute path in the container. It is not a `Path`, so it cannot be opened on the host by
/// mistake: only an image's root can resolve it.
#[derive(
    Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct ImagePath(Vec<u8>);

impl ImagePath {
    /// A relative path is taken from the root.
    pub fn new(path: impl AsRef<[u8]>) -> Self {
        Self(b"/".to_vec()).join(path)
    }

    /// From the paths in an OCI configuration.
    pub fn from_spec(path: &Path) -> Self {
        Self::new(path.as_os_str().as_bytes())
    }

    /// An absolute `other` replaces this path.
    pub fn join(&self, other: impl AsRef<[u8]>) -> Self {
        let other = other.as_ref();
        let mut path = Vec::with_capacity(self.0.len() + other.len() + 1);
        if !other.starts_with(b"/") && self.0 != b"/" {
            path.extend(&self.0);
        }
        for component in components(other) {
            path.push(b'/');
            path.extend(component);
        }
        Self(if path.is_empty() { b"/".to_vec() } else { path })
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    fn last_slash(&self) -> usize {
        memchr::memrchr(b'/', &self.0).unwrap_or(0)
    }

    /// The root is its own parent.
    pub fn parent(&self) -> Self {
        Self(self.0[..self.last_slash().max(1)].to_vec())
    }

    pub fn name_os(&self) -> &OsStr {
        OsStr::from_bytes(&self.0[self.last_slash() + 1..])
    }

    /// The last component, or nothing if it is not UTF-8.
    pub fn name(&self) -> &str {
        self.name_os().to_str().unwrap_or("")
    }

    pub fn is_within(&self, folder: &Self) -> bool {
        folder.0 == b"/"
            || self
                .0
                .strip_prefix(folder.0.as_slice())
                .is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
    }

    /// This path and each folder above it, up to the root.
    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |path| Some(path.parent()).filter(|above| above != path))
    }
}

pub fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/').filter(|component| !matches!(component, [] | [b'.']))
}

impl TryFrom<String> for ImagePath {
    type Error = crate::Error;

    fn try_from(path: String) -> Result<Self, crate::Error> {
        if path.starts_with('/') {
            Ok(Self::new(path))
        } else {
            Err(crate::Error::RelativePath(path))
        }
    }
}

impl From<ImagePath> for String {
    fn from(path: ImagePath) -> Self {
        path.to_string()
    }
}

impl fmt::Display for ImagePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0))
    }
}
