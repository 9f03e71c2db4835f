//! What the engine says of a container.

mod capabilities;
mod facts;
pub mod gpus;
mod names;
mod spec;

pub use capabilities::capabilities;
pub use names::Names;
pub use spec::{HookEntry, HookStage, Spec};

use crate::image::ImagePath;
use cudagate_sdk::DeviceNode;
use std::collections::BTreeMap;

/// What runc and docker use when an image sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A container that is starting, or an image as if it were.
#[derive(Debug, Default, Clone)]
pub struct Container {
    pub names: Names,
    pub process: Process,
    pub annotations: BTreeMap<String, String>,
    /// Where the engine binds host paths.
    pub mounts: Vec<ImagePath>,
    /// `None` stands for all the host's GPUs.
    pub devices: Option<Vec<DeviceNode>>,
    pub read_only: bool,
}

#[derive(Debug, Default, Clone)]
pub struct Process {
    pub args: Vec<String>,
    pub env: Env,
    pub cwd: String,
    pub uid: u32,
}

/// An environment. Of duplicates the last counts, as it does for runc and NVIDIA's toolkit.
#[derive(Debug, Default, Clone)]
pub struct Env(BTreeMap<String, String>);

impl Env {
    pub fn parse<S: AsRef<str>>(entries: impl IntoIterator<Item = S>) -> Self {
        let mut env = Self::default();
        for entry in entries {
            if let Some((name, value)) = entry.as_ref().split_once('=') {
                env.set(name, value);
            }
        }
        env
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.to_owned(), value.to_owned());
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// `NVIDIA_VISIBLE_DEVICES`, unless it says that this is no GPU container.
    pub fn visible_devices(&self) -> Option<Vec<&str>> {
        let legacy = || cudagate_sdk::require::legacy_version(|name| self.get(name)).map(|_| "all");
        let list = self.get("NVIDIA_VISIBLE_DEVICES").or_else(legacy)?;
        let items: Vec<_> =
            list.split(',').map(str::trim).filter(|item| !item.is_empty()).collect();
        (!items.is_empty() && !items.contains(&"void")).then_some(items)
    }
}

impl Process {
    /// The folders of `PATH`.
    pub fn path(&self) -> impl Iterator<Item = ImagePath> {
        let folders = self.env.get("PATH").unwrap_or(DEFAULT_PATH).split(':').take(256);
        folders.map(|folder| ImagePath::new(&self.cwd).join(folder))
    }
}
