use super::output::{self, BAD, BOLD, GOOD, PLAIN, Table, WARN};
use super::{Exit, report};
use crate::config::{ConfigFile, Mode, PolicyConfig};
use crate::container::Container;
use crate::engine::Policy;
use crate::host::{self, Freshness, Node, kernel};
use crate::install::{self, Health};
use crate::pipeline::{self, Site};
use crate::plan::{Panel, Sources};
use crate::runtime::toolkit::ToolkitConfig;
use anyhow::Result;
use cudagate_sdk::cuda::compat;
use cudagate_sdk::{Input, Severity, Source};
use serde::Serialize;
use std::path::Path;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Diagnosis {
    fit: bool,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    subject: String,
    #[serde(flatten)]
    health: Health,
}

impl Diagnosis {
    fn add(&mut self, subject: &str, health: Health) {
        self.checks.push(Check { subject: subject.to_owned(), health });
    }
}

pub fn run(file: &ConfigFile, arguments: Arguments) -> Result<Exit> {
    let mut diagnosis = Diagnosis::default();
    let loaded = file.load();
    diagnosis.add(
        "config",
        match &loaded {
            Ok(config) if config.mode != Mode::Enforce => Health::warn(
                format!("the mode is `{}`: nothing is refused or repaired", config.mode),
                "set mode = \"enforce\" when you are ready",
            ),
            Ok(_) if file.path().exists() => Health::ok(file.path().display().to_string()),
            Ok(_) => Health::ok("no file; the defaults hold"),
            Err(error) => Health::fail(format!("{error:#}"), "correct the file"),
        },
    );
    if let Err(error) = ToolkitConfig::load() {
        diagnosis.add(
            "config",
            Health::fail(
                format!("{error:#}"),
                "correct NVIDIA's file; its keys decide who may ask for GPUs",
            ),
        );
    }
    let site = Site::new(loaded.unwrap_or_else(|_| file.salvage()));
    let node = host::probe(&site.config, &site.cache, Freshness::Fresh);
    driver(&site, &node, &mut diagnosis)?;
    store(&node, &mut diagnosis);
    policies(&site, &mut diagnosis)?;
    storage(&site, &mut diagnosis);
    install::examine(file).into_iter().for_each(|(engine, health)| diagnosis.add(&engine, health));

    diagnosis.fit =
        diagnosis.checks.iter().all(|check| check.health.status != install::Status::Fail);
    if arguments.json {
        output::print_json(&diagnosis)?;
    } else {
        let mut table = Table::default();
        for Check { subject, health } in &diagnosis.checks {
            table.row([
                [(GOOD, "ok"), (WARN, "warn"), (BAD, "FAIL")][health.status as usize],
                (BOLD, subject),
                (PLAIN, &health.message),
            ]);
            health.fix.iter().for_each(|fix| {
                table.row([(PLAIN, ""), (PLAIN, ""), (PLAIN, &format!("Fix: {fix}"))])
            });
        }
        table.blank();
        table.row([if diagnosis.fit {
            (GOOD, "This node is fit for GPU containers.")
        } else {
            (BAD, "This node is not fit for GPU containers.")
        }]);
        table.print()?;
    }
    Ok(Exit::unless(!diagnosis.fit))
}

/// The `node-health` policy's view of a compute container that gets every GPU.
fn driver(site: &Site, node: &Node, diagnosis: &mut Diagnosis) -> Result<()> {
    let judges: Vec<PolicyConfig> = crate::config::Config::default()
        .policies
        .into_iter()
        .filter(|policy| policy.name == "node-health")
        .collect();
    let mut input = Input {
        container: Container::default().facts(&site.config, &node.host),
        ..Input::default()
    };
    pipeline::place_on(&mut input, node);
    let outcome = Panel::load(&site.engine()?, &judges)?
        .judge(&input, std::rc::Rc::new(crate::record::replay::Recorded::default()), Sources::Here)
        .outcome;
    for finding in outcome.findings.iter().map(|reported| &reported.finding) {
        let health = if finding.severity == Severity::Reject { Health::fail } else { Health::warn };
        diagnosis.add(
            "driver",
            health(
                format!("{} [{}]", finding.message, finding.code),
                finding.fix.as_deref().unwrap_or(""),
            ),
        );
    }
    if outcome.findings.is_empty() {
        diagnosis.add("driver", Health::ok(report::host(node)));
    }
    if node.host.gpus.is_empty() {
        return Ok(());
    }
    let expected = node
        .host
        .gpus
        .iter()
        .map(|gpu| (format!("/dev/nvidia{}", gpu.minor), gpu.minor))
        .chain([("/dev/nvidiactl".into(), kernel::CONTROL_MINOR)]);
    let wrong: Vec<_> = expected
        .filter(|(path, minor)| {
            kernel::node_numbers(Path::new(path)) != Some((kernel::MAJOR, *minor))
        })
        .map(|(path, _)| path)
        .collect();
    let (answering, on_bus) = (node.host.gpus.len(), kernel::gpu_bus_ids().len());
    diagnosis.add(
        "devices",
        if !wrong.is_empty() {
            Health::fail(
                format!("missing or wrong: {}", wrong.join(", ")),
                "run `nvidia-smi` as root, which makes them",
            )
        } else if answering < on_bus {
            Health::warn(
                format!("the kernel module has {on_bus} GPUs, and {answering} answer"),
                "see `nvidia-smi` and `dmesg`",
            )
        } else {
            Health::ok("every GPU has its node")
        },
    );
    Ok(())
}

fn store(node: &Node, diagnosis: &mut Diagnosis) {
    for set in node.sets.iter().map(|set| &set.facts).filter(|set| set.id.source == Source::Site) {
        let name = format!("{} (CUDA {}) in {}", set.version, set.provides(), set.id.path);
        diagnosis.add("compat", match compat::obstacle(set, &node.host, node.host.gpus.iter()) {
            None => Health::ok(format!("{name} is usable")),
            Some(why) => Health::warn(format!("{name} is unusable: {why}"), "replace it with a whole package that suits this driver, or leave it for other nodes"),
        });
    }
    node.store_problems
        .iter()
        .for_each(|problem| diagnosis.add("compat", Health::warn(problem, "mend or remove it")));
}

fn policies(site: &Site, diagnosis: &mut Diagnosis) -> Result<()> {
    let (engine, mut working) = (site.engine()?, Vec::new());
    for config in site.config.policies.iter().filter(|config| config.mode != Mode::Off) {
        let blocks =
            config.mode == Mode::Enforce && config.on_error == crate::config::OnError::Reject;
        match Policy::load(&engine, config).and_then(|policy| policy.configure(&config.settings)) {
            Ok(_) => working.push(if config.mode == Mode::Audit {
                format!("{} (audit)", config.name)
            } else {
                config.name.clone()
            }),
            Err(error) => diagnosis.add(
                "policy",
                if blocks { Health::fail } else { Health::warn }(
                    format!("{}: {error:#}", config.name),
                    "mend it, or run `cudagate policy remove`",
                ),
            ),
        }
    }
    diagnosis.add("policies", Health::ok(working.join(", ")));
    Ok(())
}

fn storage(site: &Site, diagnosis: &mut Diagnosis) {
    let (cache, log) = (site.config.cache_dir.display(), &site.config.log);
    diagnosis.add(
        "cache",
        match &site.cache.problem {
            Some(problem) => Health::warn(
                format!("not used, so every start is slow: {problem}"),
                "mend the folder, or set cache-dir",
            ),
            None if !site.cache.is_writable() => Health::warn(
                format!("{cache} cannot be written, so starts may be slow"),
                "run `cudagate probe --refresh` as root",
            ),
            None => Health::ok(cache.to_string()),
        },
    );
    let folder =
        log.path.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(Path::new("/"));
    let is_full =
        rustix::fs::statvfs(folder).is_ok_and(|disk| disk.f_bavail == 0 && disk.f_blocks > 0);
    diagnosis.add(
        "log",
        match crate::trust::check_folder(folder) {
            _ if !log.enabled => Health::ok("switched off"),
            Err(error) => Health::warn(
                format!("decisions are not recorded: {error:#}"),
                "mend the folder, or set log.path",
            ),
            Ok(()) if is_full => Health::warn(
                format!(
                    "the disk under {} is full, so decisions are not recorded",
                    folder.display()
                ),
                "free some space",
            ),
            Ok(()) => Health::ok(log.path.display().to_string()),
        },
    );
}
