//! Carries out a plan, inside the container's mount namespace and before its root is switched.

mod bind;
mod detours;
mod driver;
mod error;
mod extras;
mod graphics;
mod loader_cache;
mod mounter;
pub mod namespace;
mod uses;

pub use error::Error;
pub use mounter::has_run;

use crate::error::{Context, Result};
use cudagate_image::Inspection;
use cudagate_judge::plan::Plan;
use cudagate_node::Node;
use cudagate_sdk::{Capability, Finding};
use cudagate_system::ensure;
use loader_cache::Additions;
use mounter::Mounter;
use rustix::fs::{FileType, Mode, OFlags};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

/// The container that a plan is for.
pub struct Target<'a> {
    pub container: &'a cudagate_judge::Container,
    /// The tree that was inspected.
    pub tree: &'a cudagate_image::tree::LiveTree,
    pub image_sets: &'a [cudagate_image::driver::ImageSet],
    pub capabilities: &'a [Capability],

    pub inspection: &'a Inspection,
    pub node: &'a Node,
    /// Who the container's root is to this process, if that is someone else.
    pub owner: Option<namespace::Owner>,
    /// Whether another hook runs after this one, and may rebuild the loader's cache.
    pub hooks_follow: bool,
    /// Whether NVIDIA's legacy hook is among them. It fails on mount points that are taken.
    pub toolkit_follows: bool,
}

impl Target<'_> {
    fn reader(&self) -> &cudagate_image::Reader {
        &self.inspection.loader.reader
    }

    fn devices(&self) -> &[cudagate_sdk::DeviceNode] {
        self.container.devices.as_deref().unwrap_or_default()
    }
}

/// Returns a warning for each of the driver's tools that could not be put on `PATH`.
pub fn apply(plan: &Plan, target: &Target<'_>) -> Result<Vec<Finding>> {
    target.reader().root.budget.renew();
    let _owner = target.owner.map(namespace::act_as).transpose()?;
    let mut mounter = Mounter::new(target)?;
    let mut additions = Additions::default();

    let uses = uses::Uses::of(target);
    driver::provide(plan, target, uses, &mut mounter, &mut additions)?;
    let mut left_out = Vec::new();
    if !target.toolkit_follows {
        left_out = extras::provide(plan, target, uses, &mut mounter)?;
        if uses.graphics {
            graphics::provide(target, &mut mounter);
        }
    }
    for mount in plan.mounts() {
        let mounted = open_granted(&mount.source)
            .and_then(|source| mounter.mount(&source, &mount.destination, bind::Access::ReadOnly));
        mounted.with_context(|| {
            format!("cannot mount {} at {}", mount.source.display(), mount.destination)
        })?;
    }
    loader_cache::update(plan, target, &mut mounter, additions)
        .context("cannot update the loader's cache")?;
    target.reader().root.check()?;
    mounter.finish().map(|()| left_out)
}

/// The plan's path has no links in it, so a link there now was put there since the check.
fn open_granted(source: &Path) -> Result<OwnedFd> {
    source.iter().skip(1).try_fold(open_host(Path::new("/"), OFlags::empty())?, |folder, name| {
        let next = bind::NameInFolder { folder: folder.as_fd(), name }.open()?;
        let is_link =
            FileType::from_raw_mode(rustix::fs::fstat(&next)?.st_mode) == FileType::Symlink;
        ensure!(!is_link, Error::BecameLink { name: name.display().to_string() });
        Ok(next)
    })
}

fn open_host(path: &Path, flags: OFlags) -> Result<OwnedFd> {
    rustix::fs::open(path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        .with_context(|| format!("cannot open {}", path.display()))
}
