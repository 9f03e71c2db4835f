//! What the engine says of a container.

pub mod capabilities;
mod facts;
pub mod gpu_list;
pub mod gpus;
mod names;
mod spec;

pub use gpu_list::GpuList;
pub use names::{Names, docker_folder};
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
    /// Whether it has `CAP_SYS_ADMIN`.
    pub privileged: bool,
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

    /// `NVIDIA_VISIBLE_DEVICES`, unless it says that this is no GPU container. Where it is unset,
    /// NVIDIA's toolkit takes `CUDA_VERSION` alone for `all`; CPU builds set that to `cpu`.
    pub fn visible_devices(&self) -> Option<GpuList> {
        match self.get("NVIDIA_VISIBLE_DEVICES") {
            Some(list) => GpuList::parse(gpu_list::items(list)),
            None => cudagate_sdk::require::legacy_version(|name| self.get(name))
                .filter(|version| !version.eq_ignore_ascii_case("cpu"))
                .map(|_| GpuList::All),
        }
    }
}

impl Process {
    /// The folders of `PATH`.
    pub fn path(&self) -> impl Iterator<Item = ImagePath> {
        let folders = self.env.get("PATH").unwrap_or(DEFAULT_PATH).split(':').take(256);
        folders.map(|folder| ImagePath::new(&self.cwd).join(folder))
    }
}
