//! The OCI hook.

use super::{devices, notify, open_site};
use crate::apply::{self, namespace};
use crate::cli::Exit;
use crate::config::{ConfigFile, Mode};
use crate::container::gpus::{self, Evidence};
use crate::container::{Container, HookEntry, HookStage, Spec};
use crate::image::ImageRoot;
use crate::pipeline::Gathered;
use crate::plan::{Plan, Reported, Sources};
use crate::record::{self, Record, Stopwatch};
use anyhow::{Context, Result};
use cudagate_sdk::{Finding, Severity, Source};
use serde::Deserialize;
use std::io::Read;
use std::path::PathBuf;

pub const GPU_FLAG: &str = "--gpu";
pub const LIFTED_FLAG: &str = "--lifted-require";
/// Who findings are from when no policy made them.
pub const SELF: &str = "cudagate";

#[derive(Debug, Default, Clone, Copy)]
pub struct Options {
    pub stage: HookStage,
    /// The container asked for a GPU, whatever nodes it has.
    pub gpu: bool,
    /// The last `NVIDIA_DISABLE_REQUIRE` is the wrapper's, meant for NVIDIA's hook.
    pub lifted_require: bool,
}

/// How a start ends. A malfunction is neither of these, but an error.
enum Start {
    Proceeds,
    Refused(String),
}

#[derive(Deserialize)]
struct State {
    #[serde(default)]
    id: String,
    #[serde(default)]
    pid: u32,
    #[serde(alias = "bundlePath")]
    bundle: PathBuf,
}

/// Reports a refusal or a malfunction where the engine will show it.
pub fn run(config: &ConfigFile, options: Options) -> Exit {
    let (message, exit) = match start(config, options) {
        Ok(Start::Proceeds) => return Exit::Success,
        Ok(Start::Refused(message)) => (message, Exit::Negative),
        Err(error) => (crate::cli::error_line(&error), Exit::Malfunction),
    };
    notify::hook_failed(&message);
    exit
}

fn start(file: &ConfigFile, options: Options) -> Result<Start> {
    let mut clock = Stopwatch::start();
    let mut json = Vec::new();
    std::io::stdin().take(16 << 20).read_to_end(&mut json).context("cannot read standard input")?;
    let state: State =
        serde_json::from_slice(&json).context("standard input is not an OCI container state")?;
    // crun reports its working folder, which is `/` once it is in a user namespace.
    let given = || notify::crun_option(&["--bundle", "-b"])?.map(PathBuf::from);
    let mut spec = Spec::open(
        &(state.bundle.as_os_str() == "/").then(given).flatten().unwrap_or(state.bundle),
    )?;
    if options.lifted_require {
        spec.drop_last_variable("NVIDIA_DISABLE_REQUIRE");
    }
    let evidence = if options.gpu { Evidence::Certain } else { gpus::evidence(&spec) };
    if evidence == Evidence::None {
        return Ok(Start::Proceeds);
    }

    // At createContainer the pid is 1 or 0, and /proc is still the host's: it must not be used.
    let inside = options.stage == HookStage::CreateContainer || state.pid <= 1;
    let later = later_hooks(&spec, if inside { HookStage::CreateContainer } else { options.stage });
    if later.iter().any(|entry| entry.is_cudagate() && entry.stage != HookStage::StartContainer) {
        return Ok(Start::Proceeds);
    }
    let toolkit_follows = later.iter().any(HookEntry::is_legacy_toolkit);
    std::env::set_current_dir("/")?;
    rustix::process::umask(0o022.into());
    let entered = if inside {
        namespace::check_inside(&spec.rootfs()).map(|()| None)
    } else {
        namespace::enter(state.pid)
    };
    let (owner, root) = match entered
        .and_then(|owner| Ok((owner, ImageRoot::open(&spec.rootfs())?)))
    {
        // Nothing shows that it has a GPU. It may be in a virtual machine.
        Err(_) if evidence == Evidence::Possible && !toolkit_follows => return Ok(Start::Proceeds),
        result => result?,
    };

    let (mut nodes, env) = (gpus::listed_nodes(&spec), spec.env());
    nodes.extend(
        gpus::present_nodes(&root)
            .into_iter()
            .filter(|node| !nodes.iter().any(|listed| listed.path == node.path))
            .collect::<Vec<_>>(),
    );
    let driver_only =
        env.visible_devices().is_some_and(|items| items.contains(&"none")) && !nodes.is_empty();
    if evidence == Evidence::Possible
        && !nodes.iter().any(gpus::is_gpu)
        && !driver_only
        && !toolkit_follows
    {
        return Ok(Start::Proceeds);
    }

    let (site, broken_config) = open_site(file)?;
    let reader = site.reader(root);
    if apply::has_run(&reader, &spec) {
        return Ok(Start::Proceeds);
    }
    let mut container = spec.container(Some(&state.id));
    clock.lap("setup");
    // Growing the table of descriptors while a second thread runs waits 20 ms for an RCU grace
    // period, so it is grown first.
    drop(rustix::io::fcntl_dupfd_cloexec(std::io::stdin(), 1000));
    // Loading the policies needs nothing from the inspection, so the two overlap.
    let (node, Gathered { input, inspection }, panel) = std::thread::scope(|scope| {
        let load = || (site.config.mode != Mode::Off).then(|| site.panel());
        let loading = std::thread::Builder::new().spawn_scoped(scope, load);
        let node = site.probe();
        if toolkit_follows {
            nodes.extend(devices::expected_from_toolkit(&env, &node));
        }
        container.devices = Some(nodes);
        clock.lap("probe");
        let gathered = site.gather(&node, &container, reader);
        clock.lap("inspect");
        // A container's limit on processes can forbid the thread.
        (node, gathered, loading.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(load))
    });
    clock.lap("load");

    let mut record = Record::new(&site.config, &node, container.names.clone(), input);
    let plan = match (broken_config, panel) {
        (Some(error), _) | (_, Some(Err(error))) => Err(error),
        (None, None) => Ok(Some(Plan::default())),
        (None, Some(Ok(panel))) => {
            let judgement =
                panel.judge(&record.input, inspection.loader.reader.clone(), Sources::Here);
            (record.outcome, record.policies) = (judgement.outcome, judgement.runs);
            std::mem::forget(panel);
            Ok(judgement.plan)
        }
    };
    clock.lap("policies");
    let enforcing = site.config.mode == Mode::Enforce;
    if enforcing {
        add_own_findings(&mut record, &container, toolkit_follows);
    }
    let target = apply::Target {
        spec: &spec,
        process: &container.process,
        capabilities: &record.input.container.capabilities,
        inspection: &inspection,
        node: &node,
        owner,
        hooks_follow: !later.is_empty(),
        toolkit_follows,
    };
    let (result, overlooked) = match plan {
        Ok(Some(plan)) if enforcing => {
            (apply::apply(&plan, &target).map(|()| Start::Proceeds), None)
        }
        Ok(None) if enforcing => (Ok(Start::Refused(record.outcome.refusal())), None),
        Err(error) if enforcing => (Err(error), None),
        // Audit and off stop nothing, and still leave a working GPU.
        plan => (Ok(Start::Proceeds), apply::apply(&Plan::default(), &target).err().or(plan.err())),
    };
    clock.lap("apply");

    if enforcing && site.config.warn_in_container && matches!(result, Ok(Start::Proceeds)) {
        let warnings =
            record.outcome.at(Severity::Warn).filter(|reported| reported.audited.is_none());
        notify::warn((!inside).then_some(state.pid), warnings.map(Reported::headline));
    }
    if site.config.mode != Mode::Off {
        record.error = result.as_ref().err().or(overlooked.as_ref()).map(crate::cli::error_line);
        record.micros = clock.laps();
        record::append(&site.config.log, &record);
    }
    // The process is about to end, and closing these one by one takes longer than that does.
    std::mem::forget((inspection, record, site));
    result
}

/// The hooks that run after this one. Of several cudagate entries in a stage, this is taken to be
/// the last: if it is not, the next finds the work done.
fn later_hooks(spec: &Spec, stage: HookStage) -> Vec<HookEntry<'_>> {
    let all: Vec<_> = spec.hooks().collect();
    // podman files prestart hooks under createRuntime, so the two count as one.
    let in_stage = |entry: &HookEntry<'_>| {
        (entry.stage >= HookStage::CreateContainer) == (stage >= HookStage::CreateContainer)
            && entry.stage != HookStage::StartContainer
    };
    let own = all.iter().rposition(|entry| in_stage(entry) && entry.is_cudagate());
    match own {
        Some(index) => all[index + 1..].to_vec(),
        None => all.into_iter().filter(|entry| entry.stage > stage).collect(),
    }
}

/// What the policies wanted and the way that cudagate is installed cannot give.
fn add_own_findings(record: &mut Record, container: &Container, toolkit_follows: bool) {
    let unset = record
        .outcome
        .variables()
        .filter(|(_, name, value)| container.process.env.get(name) != Some(value));
    let mut findings: Vec<_> = unset
        .map(|(policy, name, _)| {
            Finding::warn(
                "variable-not-set",
                format!("policy {policy} sets {name}, which a hook alone cannot do"),
            )
            .fix("start containers through cudagate-runtime, or install podman's precreate hook")
        })
        .collect();
    if toolkit_follows
        && record.outcome.driver.as_ref().is_some_and(|driver| driver.source != Source::Host)
    {
        let message = "NVIDIA's hook runs after cudagate's, and may put the host's libcuda ahead of the chosen one";
        findings.push(
            Finding::warn("hook-not-last", message)
                .fix("register cudagate after it, or use cudagate-runtime"),
        );
    }
    record
        .outcome
        .findings
        .extend(findings.into_iter().map(|finding| Reported::new(SELF, finding.node_fault())));
}
