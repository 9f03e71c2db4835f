//! The keys of NVIDIA's `config.toml` that hold for cudagate too.

use crate::config::Document;
use anyhow::Result;
use std::path::{Path, PathBuf};

pub const PATH: &str = "/etc/nvidia-container-runtime/config.toml";

#[derive(Debug)]
pub struct ToolkitConfig {
    pub driver_root: Option<PathBuf>,
    pub disable_require: bool,
    /// Whether an unprivileged container may ask for GPUs by variable. Clusters switch this off so
    /// that a stock CUDA image does not get every GPU.
    pub accept_variable: bool,
    /// Whether GPUs may be asked for by mounts under `/var/run/nvidia-container-devices`.
    pub accept_mounts: bool,
}

impl ToolkitConfig {
    /// With no file, NVIDIA's defaults. A file that cannot be read is an error, because the
    /// defaults are the permissive choice.
    pub fn load() -> Result<Self> {
        let absent = crate::files::is_absent(Path::new(PATH));
        let document = if absent { Document::default() } else { Document::open(Path::new(PATH))? };
        let flag = |key, default| document.get(key).map_or(Ok(default), Document::read);
        let root = document.get("nvidia-container-cli").and_then(|table| table.get("root"));
        Ok(Self {
            driver_root: root
                .map(Document::read::<PathBuf>)
                .transpose()?
                .filter(|root| root.is_absolute() && root != Path::new("/")),
            disable_require: flag("disable-require", false)?,
            accept_variable: flag("accept-nvidia-visible-devices-envvar-when-unprivileged", true)?,
            accept_mounts: flag("accept-nvidia-visible-devices-as-volume-mounts", false)?,
        })
    }
}
