//! A container in terms that every front end can give: an OCI bundle is only one source of them.

mod facts;

use cudagate_formats::ImagePath;
use cudagate_image::Process;
use cudagate_sdk::DeviceNode;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A container that is starting, or an image as if it were.
#[derive(Debug, Default, Clone)]
pub struct Container {
    pub names: Names,
    pub process: Process,
    pub annotations: BTreeMap<String, String>,
    /// In the order in which they are mounted.
    pub volumes: Vec<Volume>,
    /// Its NVIDIA device nodes. `None` for an image that no engine has given any yet.
    pub devices: Option<Vec<DeviceNode>>,
    pub read_only: bool,
    /// Whether it has `CAP_SYS_ADMIN`.
    pub privileged: bool,
    /// The SELinux label of its mounts.
    pub mount_label: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Volume {
    pub destination: ImagePath,
    pub kind: VolumeKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VolumeKind {
    /// A path of the host's.
    Bind,
    /// A tmpfs that goes away with the container.
    Tmpfs,
    Other,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct Names {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The image's id, and the digest by which it was asked for, where the engine tells.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub digests: Vec<String>,
    /// `NAMESPACE/NAME`
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
}

impl Container {
    /// Where the engine binds host paths.
    pub fn binds(&self) -> Vec<ImagePath> {
        let binds = self.volumes.iter().filter(|volume| volume.kind == VolumeKind::Bind);
        binds.map(|volume| volume.destination.clone()).collect()
    }
}
