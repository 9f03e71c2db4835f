//! What `check` is pointed at.

use crate::oci::{Spec, gpus};
use anyhow::Result;
use cudagate_formats::platform::Platform;
use cudagate_formats::{Env, text};
use cudagate_image::tree::LiveTree;
use cudagate_image::{ImageRoot, Process, Reader, archive};
use cudagate_judge::{Container, Site, Subject};
use cudagate_node::{Node, devices};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

pub enum Target {
    Rootfs(PathBuf),
    Bundle(PathBuf),
    /// An archive, a layout, or a name in an engine's store.
    Image(String),
}

/// What the command line changes of a target.
#[derive(Default)]
pub struct Overrides {
    pub env: Vec<String>,
    pub command: Vec<String>,
    /// In place of the image's. An empty one removes it.
    pub entry_point: Option<String>,
    pub workdir: Option<String>,
    pub user: Option<String>,
    pub image_name: Option<String>,
}

/// A target that has been read, and can be judged on any host with its CPU.
pub struct Opened {
    pub subject: Subject,
    container: Container,
    /// The unpacked files, which go when this does.
    _scratch: Option<tempfile::TempDir>,
}

impl Target {
    pub fn name(&self) -> String {
        match self {
            Self::Rootfs(path) | Self::Bundle(path) => path.display().to_string(),
            Self::Image(name) => name.clone(),
        }
    }

    pub fn open(
        &self,
        site: &Site,
        platform: &'static Platform,
        overrides: &Overrides,
    ) -> Result<Opened> {
        let (mut container, mut entry_point, mut scratch) =
            (Container::default(), Vec::new(), None);
        let mut user = None;
        let reader = match self {
            Self::Rootfs(path) => site.reader(Rc::new(LiveTree::open(path)?), platform),
            Self::Bundle(path) => {
                let spec = Spec::open(path)?;
                container = spec.container(None);
                container.devices =
                    container.devices.filter(|nodes| nodes.iter().any(gpus::is_gpu));
                site.reader(Rc::new(spec.preview()?), platform)
            }
            Self::Image(name) => {
                let archive::Unpacked { name, config, rootfs, scratch: folder } =
                    archive::open(name, platform)?;
                entry_point = config.entrypoint().clone().unwrap_or_default();
                container.process = Process {
                    args: [entry_point.clone(), config.cmd().clone().unwrap_or_default()].concat(),
                    env: Env::parse(config.env().iter().flatten()),
                    cwd: config.working_dir().clone().unwrap_or_default(),
                    uid: 0,
                };
                (container.names.image, user, scratch) =
                    (name, config.user().clone(), Some(folder));
                let root = ImageRoot::new(Rc::new(LiveTree::open(&rootfs)?), site.budgets.image);
                // These files will never be seen again, so nothing of them is cached.
                Reader::new(root, platform, Arc::default())
            }
        };
        if let Some(user) = overrides.user.clone().or(user) {
            let id = cudagate_image::user_id(&reader.root, &user);
            container.process.uid = id.ok_or_else(|| {
                anyhow::anyhow!("{}: its /etc/passwd has no user `{user}`", self.name())
            })?;
        }
        if let Some(folder) = &overrides.workdir {
            container.process.cwd = folder.clone();
        }
        // As for docker, another entry point drops the image's command too.
        if let Some(program) = &overrides.entry_point {
            entry_point =
                Vec::from_iter(Some(program.clone()).filter(|program| !program.is_empty()));
        }
        if !overrides.command.is_empty() || overrides.entry_point.is_some() {
            container.process.args = [entry_point, overrides.command.clone()].concat();
        }
        for (name, value) in overrides.env.iter().filter_map(|entry| entry.split_once('=')) {
            container.process.env.set(name, value);
        }
        container.names.image = overrides.image_name.clone().or(container.names.image);
        let (subject, _) = site.inspect(&container, reader)?;
        Ok(Opened { subject, container, _scratch: scratch })
    }
}

impl Opened {
    /// Says so if the verdict cannot have gone by the entry point's code.
    pub fn missing_program(&self) -> Option<String> {
        let why = match self.container.process.args.first() {
            None => "there is no command; give one after --".into(),
            Some(command) => format!("`{command}` leads to no program in the image"),
        };
        let image = &self.subject.input.image;
        (image.program.is_none() && image.launch.is_open())
            .then(|| format!("no program was inspected: {why}"))
    }

    /// Says so if it names a GPU that the node lacks.
    pub fn missing_gpu(&self, node: &Node) -> Option<String> {
        let Container { devices: None, process, .. } = &self.container else { return None };
        let items = process.env.visible_devices()?;
        let name = text::shorten(devices::first_unknown(&items, &node.host.gpus)?, 80);
        Some(format!("this host has no GPU `{name}`, so cudagate-runtime would refuse the request"))
    }
}
