use super::targets::{Hosts, Targets};
use super::{Exit, matrix, output, report};
use anyhow::Result;
use cudagate_judge::config::{ConfigFile, Mode};
use cudagate_judge::fleet::{self, LowestDriver};
use cudagate_judge::plan::{Outcome, Run, Verdict};
use cudagate_judge::{Decided, Site, decide};
use cudagate_sdk::Input;

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("target").args(["images", "rootfs", "bundle"]).required(true).multiple(true),
    after_help = "Exit status: 0 if it starts, 1 if it is refused, 2 if that could not be decided.\nSeveral images or hosts give one table."
)]
pub struct Arguments {
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    hosts: Hosts,
    #[command(flatten)]
    outputs: matrix::Outputs,
    /// Show the way from the command to each GPU file, and each policy's decision, questions, log and time; with --json, also its input
    #[arg(long)]
    explain: bool,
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
    let site = Site::new(config.load_to_judge()?);
    let (targets, mut overrides) = arguments.targets.into_parts();
    overrides.is_job = arguments.outputs.slurm.is_some();
    let host_files = &arguments.hosts.host;
    let is_table = targets.len() > 1
        || host_files.len() > 1
        || host_files.iter().any(|path| path.is_dir())
        || arguments.outputs.needs_table();
    // A fleet's decisions would push those of this node's starts out of the cache.
    let policies = if is_table { site.policies() } else { site.cached_policies() }?;
    let choosers = policies.with_role(cudagate_judge::wasm::Role::Driver);
    let (hosts, has_every_host) = arguments.hosts.groups(&site, &policies)?;
    if is_table {
        let fleet =
            matrix::Fleet { site: &site, policies: &policies, choosers: &choosers, hosts: &hosts };
        let exit = fleet.run(&targets, &overrides, &arguments.outputs)?;
        return Ok(if has_every_host { exit } else { Exit::Malfunction });
    }

    let node = &hosts[0].node;
    let opened = targets[0].open(&site, node.platform()?, &overrides)?;
    for doubt in opened.missing_program().into_iter().chain(opened.missing_gpu(node)) {
        output::remark(&doubt);
    }
    let Decided { input, judgement, .. } = decide(&policies, &opened.subject, node);
    let (outcome, lowest_driver) =
        (&judgement.outcome, &fleet::lowest_driver(&choosers, &opened.subject, node));
    if arguments.outputs.json {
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
