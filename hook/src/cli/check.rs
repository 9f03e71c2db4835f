use super::{Exit, matrix, output, report, what_if};
use crate::target::{Overrides, Target};
use anyhow::Result;
use cudagate_judge::config::{ConfigFile, Mode};
use cudagate_judge::fleet::{self, Group, LowestDriver};
use cudagate_judge::plan::{Outcome, Run, Verdict};
use cudagate_judge::{Decided, Site, decide};
use cudagate_node::{GpuDescription, Node};
use cudagate_sdk::{Input, Version};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("target").required(true).multiple(true),
    after_help = "Exit status: 0 if it starts, 1 if it is refused, 2 if that could not be decided.\nSeveral images or hosts give one table."
)]
pub struct Arguments {
    /// An image in podman or docker, an OCI layout, or an OCI or `docker save` archive
    #[arg(group = "target", value_name = "IMAGE")]
    images: Vec<String>,
    /// An unpacked root filesystem
    #[arg(long, group = "target", value_name = "DIR")]
    rootfs: Vec<PathBuf>,
    /// An OCI runtime bundle
    #[arg(long, group = "target", value_name = "DIR")]
    bundle: Vec<PathBuf>,
    /// Set a variable in the container
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<String>,
    /// Replace the image's entry point and command
    #[arg(long, value_name = "PROGRAM")]
    entrypoint: Option<String>,
    /// The container's working folder
    #[arg(long, short, value_name = "DIR", value_parser = absolute)]
    workdir: Option<String>,
    /// The container's user, by name or number
    #[arg(long, short, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// The image's name, for rules and waivers
    #[arg(long, value_name = "NAME")]
    image_name: Option<String>,
    /// Judge on a saved `probe --json`, or on each in a folder
    #[arg(long, value_name = "FILE|DIR")]
    host: Vec<PathBuf>,
    /// Judge on this driver version, with the GPUs of --gpu or else those of --host
    #[arg(long, value_name = "VERSION", value_parser = what_if::driver)]
    driver: Option<Version>,
    /// Judge with this compat store, untried, in place of each host's own
    #[arg(long, value_name = "DIR", value_parser = what_if::store)]
    compat_store: Vec<PathBuf>,
    /// One GPU of the described host, such as h100, rtx4090 or sm_89:geforce:24G
    #[arg(long, value_name = "GPU", requires = "driver", conflicts_with = "host")]
    gpu: Vec<String>,
    /// The described host's CPU, x86_64 or aarch64 [default: this machine's]
    #[arg(long, requires = "gpu", value_parser = what_if::cpu)]
    cpu: Option<&'static cudagate_formats::platform::Platform>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Show the way from the command to each GPU file, and each policy's decision, questions, log and time; with --json, also its input
    #[arg(long)]
    explain: bool,
    /// The container's command
    #[arg(last = true)]
    command: Vec<String>,
}

fn variable(text: &str) -> Result<String, &'static str> {
    text.split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .map(|_| text.to_owned())
        .ok_or("expected NAME=VALUE")
}

fn absolute(text: &str) -> Result<String, &'static str> {
    text.starts_with('/').then(|| text.to_owned()).ok_or("expected an absolute path")
}

#[derive(serde::Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    outcome: &'a Outcome,
    lowest_driver: &'a LowestDriver,
    /// The hook's mode. The verdict is the one that `enforce` gives.
    mode: Mode,
    #[serde(skip_serializing_if = "Option::is_none")]
    policies: Option<&'a [Run]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<Input>,
}

pub fn run(config: &ConfigFile, arguments: Arguments) -> Result<Exit> {
    let site = Site::new(config.load()?);
    let policies = site.policies()?;
    let choosers = policies.with_role(cudagate_judge::wasm::Role::Driver);
    let hosts = hosts(&site, &arguments)?;
    let targets: Vec<_> = (arguments.images.into_iter().map(Target::Image))
        .chain(arguments.rootfs.into_iter().map(Target::Rootfs))
        .chain(arguments.bundle.into_iter().map(Target::Bundle))
        .collect();
    let overrides = Overrides {
        env: arguments.env,
        command: arguments.command,
        entry_point: arguments.entrypoint,
        workdir: arguments.workdir,
        user: arguments.user,
        image_name: arguments.image_name,
    };
    if targets.len() > 1
        || arguments.host.len() > 1
        || arguments.host.iter().any(|path| path.is_dir())
    {
        let fleet =
            matrix::Fleet { site: &site, policies: &policies, choosers: &choosers, hosts: &hosts };
        return fleet.run(&targets, &overrides, arguments.json);
    }

    let node = &hosts[0].node;
    let opened = targets[0].open(&site, node.platform()?, &overrides)?;
    for doubt in opened.missing_program().into_iter().chain(opened.missing_gpu(node)) {
        output::remark(&doubt);
    }
    let Decided { input, judgement, .. } = decide(&policies, &opened.subject, node);
    let (outcome, lowest_driver) =
        (&judgement.outcome, &fleet::lowest_driver(&choosers, &opened.subject, node));
    if arguments.json {
        let (policies, input) = arguments.explain.then_some((&judgement.runs[..], input)).unzip();
        output::print_json(&Report {
            outcome,
            lowest_driver,
            mode: site.config.mode,
            policies,
            input,
        })?;
    } else {
        report::outcome(&targets[0].name(), node, outcome, lowest_driver)?;
        if arguments.explain {
            super::workload::explain(&input.image)?;
            report::runs(&judgement.runs)?;
        }
        if site.config.mode != Mode::Enforce {
            output::say(format!(
                "The hook's mode is `{}`, so it would only add the host's driver.",
                site.config.mode
            ))?;
        }
        if node.is_local && node.host.gpus.is_empty() {
            output::remark("to judge for another machine, pass --host FILE, or --driver and --gpu");
        }
    }
    Ok(Exit::unless(outcome.verdict == Verdict::Reject))
}

fn hosts(site: &Site, arguments: &Arguments) -> Result<Vec<Group>> {
    let mut groups = match (&arguments.driver, arguments.host.is_empty()) {
        (driver, false) => {
            let suppose = |Group { names, node }| Group {
                names,
                node: driver.iter().fold(node, Node::with_driver),
            };
            fleet::read_hosts(&arguments.host)?.into_iter().map(suppose).collect()
        }
        (Some(driver), true) => {
            anyhow::ensure!(
                !arguments.gpu.is_empty(),
                "--driver needs --gpu, as in `--gpu sm_90:nvidia`, or --host"
            );
            // Only now, since the configuration may name further GPUs.
            let gpus: Result<Vec<GpuDescription>, _> =
                arguments.gpu.iter().map(|gpu| gpu.parse()).collect();
            let mut node = Node::describe(driver, &anyhow::Context::context(gpus, "--gpu")?);
            node.host.cpu = arguments.cpu.map(|platform| platform.cpu);
            vec![Group { names: vec!["described".into()], node }]
        }
        (None, true) => vec![Group {
            names: vec!["this machine".into()],
            node: site.probe(cudagate_node::Freshness::Cached),
        }],
    };
    let stores = Some(&arguments.compat_store).filter(|stores| !stores.is_empty());
    let is_described = !arguments.gpu.is_empty();
    if let Some(stores) = stores.or(is_described.then_some(&site.config.compat_store)) {
        let sets = what_if::sets(stores);
        groups.iter_mut().for_each(|group| group.node.use_compat(sets.clone()));
    } else if arguments.host.is_empty() {
        groups[0].node.store_problems.iter().for_each(|problem| output::remark(problem));
    }
    Ok(groups)
}
