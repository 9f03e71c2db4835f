//! From a request for GPUs to device nodes.

use super::toolkit::ToolkitConfig;
use crate::container::{Env, Spec, capabilities};
use crate::files;
use crate::host::{Node, kernel};
use anyhow::{Context, Result};
use cudagate_sdk::{Capability, DeviceNode, Gpu, MigDevice};
use std::path::Path;

const REQUEST_FOLDER: &str = "/var/run/nvidia-container-devices";

/// Whether a container could be asking for GPUs. It decides whether any configuration is read.
pub fn may_ask(spec: &Spec) -> bool {
    spec.env().visible_devices().is_some() || !requested_by_mounts(spec).is_empty()
}

fn requested_by_mounts(spec: &Spec) -> Vec<String> {
    let markers = spec
        .mounts
        .iter()
        .filter(|mount| mount.source().as_deref() == Some(Path::new("/dev/null")));
    let names =
        markers.filter_map(|mount| mount.destination().strip_prefix(REQUEST_FOLDER).ok()?.to_str());
    names
        .filter(|name| !name.is_empty() && !name.starts_with("cdi/") && !name.starts_with("imex/"))
        .map(str::to_owned)
        .collect()
}

/// The GPUs that a container asks for in a way that the site accepts.
pub fn request(spec: &Spec, toolkit: &ToolkitConfig) -> Option<Vec<String>> {
    let by_mounts =
        Some(requested_by_mounts(spec)).filter(|names| toolkit.accept_mounts && !names.is_empty());
    by_mounts.or_else(|| {
        let env = spec.env();
        let items =
            env.visible_devices().filter(|_| toolkit.accept_variable || spec.has_sys_admin())?;
        Some(items.into_iter().map(str::to_owned).collect())
    })
}

pub fn find<'a>(item: &str, gpus: &'a [Gpu]) -> Option<(&'a Gpu, Option<&'a MigDevice>)> {
    gpus.iter().find_map(|gpu| {
        let bus_id = item
            .strip_prefix("0000")
            .filter(|rest| rest.len() == gpu.pci_bus_id.len())
            .unwrap_or(item);
        if item == gpu.index.to_string()
            || item.eq_ignore_ascii_case(&gpu.uuid)
            || bus_id.eq_ignore_ascii_case(&gpu.pci_bus_id)
        {
            return Some((gpu, None));
        }
        let is_named = |mig: &&MigDevice| {
            let old_form =
                format!("MIG-{}/{}/{}", gpu.uuid, mig.gpu_instance, mig.compute_instance);
            [&mig.uuid, &format!("{}:{}", gpu.index, mig.index), &old_form]
                .iter()
                .any(|name| item.eq_ignore_ascii_case(name))
        };
        Some((gpu, Some(gpu.mig_devices.iter().find(is_named)?)))
    })
}

fn existing(path: String) -> Option<DeviceNode> {
    kernel::node_numbers(Path::new(&path)).map(|(major, minor)| DeviceNode { path, major, minor })
}

/// The nodes of one GPU, or of one MIG device on it.
pub fn gpu_nodes(gpu: &Gpu, mig: Option<&MigDevice>, graphics: bool) -> Result<Vec<DeviceNode>> {
    let mut nodes = vec![DeviceNode {
        path: format!("/dev/nvidia{}", gpu.minor),
        major: kernel::MAJOR,
        minor: gpu.minor,
    }];
    if let Some(mig) = mig {
        let instance = format!("gpu{}/gi{}", gpu.minor, mig.gpu_instance);
        for capability in
            [format!("{instance}/access"), format!("{instance}/ci{}/access", mig.compute_instance)]
        {
            let numbers =
                kernel::registered_major("nvidia-caps").zip(kernel::capability_minor(&capability));
            let (major, minor) = numbers
                .with_context(|| format!("the kernel has no capability node for {}", mig.uuid))?;
            nodes.push(DeviceNode {
                path: format!("/dev/nvidia-caps/nvidia-cap{minor}"),
                major,
                minor,
            });
        }
    } else if graphics {
        let drm = files::list(&Path::new("/sys/bus/pci/devices").join(&gpu.pci_bus_id).join("drm"));
        nodes.extend(
            drm.iter().filter_map(|path| existing(format!("/dev/dri/{}", files::name(path)))),
        );
    }
    Ok(nodes)
}

/// The nodes that every GPU container needs.
pub fn control_nodes(node: &Node, capabilities: &[Capability]) -> Vec<DeviceNode> {
    let mut nodes = Vec::from_iter(existing("/dev/nvidiactl".into()));
    if capabilities
        .iter()
        .any(|capability| matches!(capability, Capability::Compute | Capability::Video))
    {
        let found = ["/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"]
            .into_iter()
            .filter_map(|path| existing(path.into()));
        // The runtime makes a node from its numbers, so a stale one on the host does no harm.
        let registered = node.host.uvm.and_then(|uvm| uvm.major);
        nodes.extend(
            found.map(|found| DeviceNode { major: registered.unwrap_or(found.major), ..found }),
        );
    }
    if is_graphical(capabilities) {
        nodes.extend(existing("/dev/nvidia-modeset".into()));
    }
    nodes
}

fn is_graphical(capabilities: &[Capability]) -> bool {
    capabilities
        .iter()
        .any(|capability| matches!(capability, Capability::Graphics | Capability::Display))
}

enum Wanted<'a> {
    None,
    All,
    Named(Vec<&'a str>),
}

impl<'a> Wanted<'a> {
    fn by(items: &'a [impl AsRef<str>]) -> Self {
        // NVIDIA's runtime also takes its CDI names here.
        let plain =
            |item: &'a str| item.split_once("nvidia.com/gpu=").map_or(item, |(_, name)| name);
        let names: Vec<_> = items.iter().map(|item| plain(item.as_ref())).collect();
        match names.iter().find(|name| matches!(**name, "all" | "none")) {
            Some(&"none") => Self::None,
            Some(_) => Self::All,
            None => Self::Named(names),
        }
    }
}

/// The name for which [`nodes`] would refuse a request, found without looking at this machine.
pub fn first_unknown<'a>(items: &'a [impl AsRef<str>], gpus: &[Gpu]) -> Option<&'a str> {
    match Wanted::by(items) {
        Wanted::Named(names) if !gpus.is_empty() => {
            names.into_iter().find(|name| find(name, gpus).is_none())
        }
        _ => None,
    }
}

/// The nodes for a request's items. On a node with no GPUs, whether that matters is for the policies to say.
pub fn nodes(
    items: &[impl AsRef<str>],
    node: &Node,
    capabilities: &[Capability],
) -> Result<Vec<DeviceNode>> {
    let (gpus, graphics) = (&node.host.gpus, is_graphical(capabilities));
    let mut nodes = control_nodes(node, capabilities);
    match Wanted::by(items) {
        Wanted::None => {}
        // A driver too sick to list its GPUs still has nodes, and the tools that mend it need them.
        Wanted::All if gpus.is_empty() => {
            let all = files::list(Path::new("/dev"))
                .into_iter()
                .filter(|path| files::name(path).starts_with("nvidia"));
            nodes.extend(
                all.filter_map(|path| existing(path.display().to_string()))
                    .filter(crate::container::gpus::is_gpu),
            );
        }
        Wanted::All => {
            for gpu in gpus {
                nodes.extend(gpu_nodes(gpu, None, graphics)?);
                for mig in &gpu.mig_devices {
                    nodes.extend(gpu_nodes(gpu, Some(mig), graphics)?);
                }
            }
        }
        Wanted::Named(_) if gpus.is_empty() => {}
        Wanted::Named(names) => {
            for name in names {
                let (gpu, mig) = find(name, gpus).with_context(|| unknown_device(name, gpus))?;
                nodes.extend(gpu_nodes(gpu, mig, graphics)?);
            }
        }
    }
    nodes.sort_by(|a, b| a.path.cmp(&b.path));
    nodes.dedup();
    Ok(nodes)
}

fn unknown_device(name: &str, gpus: &[Gpu]) -> String {
    let has: Vec<_> = gpus.iter().map(|gpu| format!("{} ({})", gpu.index, gpu.uuid)).collect();
    format!(
        "refused [unknown-device, the node's fault]: the container asks for GPU `{}`, but this \
         node has {}. Fix: ask for one of those",
        crate::text::shorten(name, 80),
        has.join(", ")
    )
}

/// The nodes that NVIDIA's legacy hook will add when its turn comes.
pub fn expected_from_toolkit(env: &Env, node: &Node) -> Vec<DeviceNode> {
    nodes(&env.visible_devices().unwrap_or_default(), node, &capabilities(env)).unwrap_or_default()
}
