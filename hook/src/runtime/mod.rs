//! The ways in: the OCI hook, the runtime wrapper, podman's precreate stage and CDI.

mod allotment;
pub mod cdi;

mod edit;
pub mod features;
mod handover;
pub mod hook;
mod notify;

pub mod variables;
pub mod wrapper;

use crate::oci::HookStage;
use anyhow::{Context, Result};
use cudagate_formats::GpuList;
use cudagate_judge::Site;
use cudagate_judge::config::{Config, ConfigFile, Mode};
use cudagate_judge::plan::OwnCode;
use cudagate_node::{Node, devices};
use cudagate_sdk::{Capability, DeviceNode};
use oci_spec::runtime::Hook;

/// The name under which this program is the runtime wrapper.
pub const WRAPPER: &str = "cudagate-runtime";

/// In seconds. It covers a probe that times out and a first compilation.
const HOOK_TIMEOUT: i64 = 120;

/// A hook entry that runs this program. `stage` is as the `hook` command takes it.
pub fn hook_entry(config: &ConfigFile, stage: &str, flags: &[&str]) -> Result<Hook> {
    let mut args = vec!["cudagate".to_owned()];
    args.extend(config.arguments()?);
    args.extend(crate::logging::FLAG.get().map(|level| format!("--log-level={level}")));
    args.extend(["hook", stage].iter().chain(flags).map(|word| word.to_string()));
    let mut hook = Hook::default();
    let program = std::env::current_exe().context("cannot tell where this program is")?;
    // An upgrade has replaced the file since this process began.
    let replaced =
        program.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map(Into::into);
    hook.set_path(replaced.unwrap_or(program)).set_args(Some(args)).set_timeout(Some(HOOK_TIMEOUT));
    // With no `env`, runc up to 1.2 hands a createContainer hook the image's, LD_PRELOAD included.
    hook.set_env(Some(vec!["PATH=/usr/sbin:/usr/bin:/sbin:/bin".into()]));
    Ok(hook)
}

/// The configuration, or what can be saved of a broken one and what is wrong with it.
fn open_config(file: &ConfigFile) -> (Config, Option<anyhow::Error>) {
    file.load_and_remember()
        .map_or_else(|error| (file.salvage(), Some(error.into())), |config| (config, None))
}

/// A broken configuration stops a GPU container only while it says to enforce. Otherwise the
/// container gets its driver, and the second value says what is wrong.
pub fn open_site(file: &ConfigFile) -> Result<(Site, Option<anyhow::Error>)> {
    match open_config(file) {
        (config, Some(error)) if config.mode == Mode::Enforce => Err(error),
        (config, broken) => Ok((Site::new(config), broken)),
    }
}

/// Logs a start that ended before the policies had anything to judge.
pub fn record_failure(
    site: &Site,
    node: &Node,
    container: &cudagate_judge::Container,
    error: &anyhow::Error,
) {
    let input = cudagate_sdk::Input { host: node.host.clone(), ..Default::default() };
    let mut record =
        cudagate_judge::record::Record::new(&site.config, node, container.names.clone(), input);
    record.error = Some(crate::exit::error_line(error));
    if site.config.mode != Mode::Off {
        cudagate_judge::record::append(&site.config.log, &record);
    }
}

/// The nodes for a request. One for a GPU that the node lacks is a refusal, and no malfunction.
fn requested_nodes(
    list: &GpuList,
    node: &Node,
    capabilities: &[Capability],
) -> Result<Vec<DeviceNode>> {
    devices::nodes(list, node, capabilities).map_err(|error| match error {
        cudagate_node::Error::UnknownDevice { .. } => {
            anyhow::anyhow!(OwnCode::UnknownDevice.refusal(error))
        }
        error => error.into(),
    })
}

/// The stage at which an entry runs after all the others.
fn last_stage(spec: &crate::oci::Spec) -> HookStage {
    // createRuntime is better where it will do: the hook keeps the host's user and cgroup.
    let late =
        spec.hooks().any(|entry| entry.stage == HookStage::CreateContainer && !entry.is_cudagate());
    // A user who is not root may enter no mount namespace from outside its user namespace.
    if late || !rustix::process::geteuid().is_root() {
        HookStage::CreateContainer
    } else {
        HookStage::CreateRuntime
    }
}
