use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What the engine says of the container. Its variables and annotations may have been written by
/// the image's author.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Container {
    /// The image's name, where the engine gives one.
    pub image: Option<String>,
    /// The first argument. The others are withheld, since they may hold secrets.
    pub program: Option<String>,
    /// The variables on the allow-list.
    pub env: BTreeMap<String, String>,
    /// The annotations on the allow-list.
    pub annotations: BTreeMap<String, String>,
    /// The `index` of each GPU that the container gets.
    pub gpus: Vec<u32>,
    /// The NVIDIA device nodes that it gets. Absent when an image is checked without a container.
    pub devices: Option<Vec<DeviceNode>>,
    /// Where the engine mounts things, as paths in the container.
    pub mounts: Vec<String>,
    /// What `NVIDIA_DRIVER_CAPABILITIES` asks for.
    pub capabilities: Vec<Capability>,
    pub read_only: bool,
    /// True if the site's NVIDIA toolkit configuration has `disable-require = true`.
    pub site_disables_require: bool,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DeviceNode {
    pub path: String,
    pub major: u32,
    pub minor: u32,
}

/// A part of the driver that a container can ask for.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Capability {
    Compute,
    Utility,
    Video,
    Graphics,
    Display,
    Ngx,
    #[serde(other)]
    Unknown,
}

impl Container {
    /// Whether the container is there to run CUDA, and not to look at or mend the node.
    pub fn computes(&self) -> bool {
        const NODE_TOOLS: [&str; 7] = [
            "nvidia-smi",
            "nvidia-debugdump",
            "nvidia-persistenced",
            "nvidia-modprobe",
            "nvidia-mig-parted",
            "nvidia-mig-manager",
            "nvidia-bug-report.sh",
        ];
        let program = self.program.as_deref().map_or("", super::file_name);
        self.capabilities.contains(&Capability::Compute) && !NODE_TOOLS.contains(&program)
    }
}
