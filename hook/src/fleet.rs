//! Judging images without starting them, on one host or on many.

use crate::archive;
use crate::cache::Cache;
use crate::container::{Container, Env, GpuList, Process, Spec, gpus};
use crate::files;
use crate::host::Node;
use crate::image::{ImageRoot, Reader};
use crate::pipeline::{self, Site};
use crate::plan::{Judgement, Panel, Sources, Verdict};
use crate::runtime::devices;
use anyhow::{Result, ensure};
use cudagate_sdk::cuda::releases;
use cudagate_sdk::{Input, Source, Version};
use serde::Serialize;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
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
    pub image_name: Option<String>,
}

/// An image that has been read, and can be judged on any host.
pub struct Subject {
    container: Container,
    input: Input,
    reader: Rc<Reader>,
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

    pub fn open(&self, site: &Site, node: &Node, overrides: &Overrides) -> Result<Subject> {
        let (mut container, mut entry_point, mut scratch) =
            (Container::default(), Vec::new(), None);
        let reader = match self {
            Self::Rootfs(path) => site.reader(ImageRoot::open(path)?),
            Self::Bundle(path) => {
                let spec = Spec::open(path)?;
                container = spec.container(None);
                container.devices =
                    container.devices.filter(|nodes| nodes.iter().any(gpus::is_gpu));
                site.reader(spec.preview()?)
            }
            Self::Image(name) => {
                let image = archive::open(name)?;
                let uid = image
                    .config
                    .user
                    .split(':')
                    .next()
                    .and_then(|user| user.parse().ok())
                    .unwrap_or(0);
                entry_point = image.config.entrypoint.unwrap_or_default();
                let args = [entry_point.clone(), image.config.cmd.unwrap_or_default()].concat();
                container.process = Process {
                    args,
                    env: Env::parse(image.config.env.iter().flatten()),
                    cwd: image.config.working_dir,
                    uid,
                };
                container.names.image = image.name;
                let root = ImageRoot::open(&image.rootfs)?;
                scratch = Some(image.scratch);
                // These files will never be seen again.
                Reader::new(root, Arc::new(Cache::default()))
            }
        };
        if !overrides.command.is_empty() {
            container.process.args = [entry_point, overrides.command.clone()].concat();
        }
        for (name, value) in overrides.env.iter().filter_map(|entry| entry.split_once('=')) {
            container.process.env.set(name, value);
        }
        container.names.image = overrides.image_name.clone().or(container.names.image);
        let input = site.gather(node, &container, reader.clone()).input;
        Ok(Subject { container, input, reader, _scratch: scratch })
    }
}

impl Subject {
    /// It is always a GPU container: it gets the GPUs that its nodes or its variable name, or else all.
    pub fn input_on(&self, node: &Node) -> Input {
        let mut input = self.input.clone();
        pipeline::place_on(&mut input, node);
        input.container.gpus = assigned(&self.container, node);
        input
    }

    /// Says so if the verdict cannot have gone by the entry point's code.
    pub fn missing_program(&self) -> Option<String> {
        let why = match self.container.process.args.first() {
            None => "there is no command; give one after --".into(),
            Some(command) => format!("`{command}` leads to no program in the image"),
        };
        self.input.image.program.is_none().then(|| format!("no program was inspected: {why}"))
    }

    /// Says so if it names a GPU that the node lacks.
    pub fn missing_gpu(&self, node: &Node) -> Option<String> {
        let Container { devices: None, process, .. } = &self.container else { return None };
        let items = process.env.visible_devices()?;
        let name = crate::text::shorten(devices::first_unknown(&items, &node.host.gpus)?, 80);
        Some(format!("this host has no GPU `{name}`, so cudagate-runtime would refuse the request"))
    }

    pub fn judge(&self, panel: &Panel, node: &Node, sources: Sources) -> Judgement {
        panel.judge(&self.input_on(node), self.reader.clone(), sources)
    }

    /// The lowest driver from which on `chooser`, the `driver` policy, lets the image start on the
    /// node's GPUs with no compat set.
    pub fn lowest_driver(&self, chooser: &Panel, node: &Node) -> LowestDriver {
        let mut lowest = LowestDriver::NoneKnown;
        for (_, driver) in releases::all().rev() {
            let mut input = self.input_on(
                &Node { host: node.host.clone(), ..Node::default() }.with_driver(&driver),
            );
            input.driver_sets.retain(|set| set.id.source == Source::Host);
            if chooser.judge(&input, self.reader.clone(), Sources::Elsewhere).outcome.verdict
                == Verdict::Reject
            {
                return lowest;
            }
            lowest = LowestDriver::From(driver);
        }
        LowestDriver::Any
    }
}

pub fn assigned(container: &Container, node: &Node) -> Vec<u32> {
    let all = &node.host.gpus;
    let named: Vec<_> = match &container.devices {
        Some(nodes) => all
            .iter()
            .filter(|gpu| nodes.iter().any(|node| gpus::is_gpu(node) && node.minor == gpu.minor))
            .collect(),
        None => container
            .process
            .env
            .visible_devices()
            .iter()
            .flat_map(|list| match list {
                GpuList::Named(names) => &names[..],
                _ => &[],
            })
            .filter_map(|item| Some(devices::find(item, all)?.0))
            .collect(),
    };
    all.iter().filter(|gpu| named.is_empty() || named.contains(gpu)).map(|gpu| gpu.index).collect()
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum LowestDriver {
    Any,
    #[serde(untagged)]
    From(Version),
    /// Every driver in the table of releases is refused.
    #[serde(untagged, serialize_with = "none_known")]
    NoneKnown,
}

fn none_known<S: serde::Serializer>(serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str("none-known")
}

/// Hosts that differ only in their names and serial numbers.
pub struct Group {
    pub names: Vec<String>,
    pub node: Node,
}

/// Reads host files, and the `.json` files in folders.
pub fn read_hosts(paths: &[PathBuf]) -> Result<Vec<Group>> {
    let (mut groups, mut by_key) = (Vec::<Group>::new(), HashMap::new());
    for path in paths {
        let members =
            if path.is_dir() { files::list_of_kind(path, "json") } else { vec![path.clone()] };
        ensure!(!members.is_empty(), "{} holds no .json host files", path.display());
        for file in members {
            let node = Node::open(&file)?;
            let index = *by_key.entry(likeness(&node)?).or_insert(groups.len());
            if index == groups.len() {
                groups.push(Group { names: Vec::new(), node });
            }
            groups[index].names.push(stem(&file));
        }
    }
    Ok(groups)
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

fn likeness(node: &Node) -> Result<Vec<u8>> {
    let mut host = node.host.clone();
    for gpu in &mut host.gpus {
        (gpu.uuid, gpu.pci_bus_id, gpu.minor) = Default::default();
        gpu.mig_devices.iter_mut().for_each(|mig| mig.uuid.clear());
    }
    // The major differs from boot to boot. What matters is whether the node has the right one.
    let uvm = host
        .uvm
        .take()
        .map(|uvm| (uvm.major.is_some(), uvm.node_major.is_some(), uvm.major == uvm.node_major));
    // A libcuda's version stands for its exports.
    let sets: Vec<_> = node.sets.iter().map(|set| &set.facts).collect();
    Ok(serde_json::to_vec(&(host, uvm, sets))?)
}
