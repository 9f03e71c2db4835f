use super::{Exit, output};
use crate::config::ConfigFile;
use crate::host::{self, Freshness};
use crate::install::{self, Engine, Root, Step};
use crate::pipeline::Site;
use anyhow::Result;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// The engine; `nvidia` is nvidia-container-runtime
    #[arg(long, required = true, ignore_case = true, value_delimiter = ',')]
    engine: Vec<Engine>,
    /// Show the changes, and make none
    #[arg(long)]
    dry_run: bool,
    /// Change the files under this folder, as when building a machine image
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

pub fn install(config: &ConfigFile, arguments: Arguments) -> Result<Exit> {
    let root = Root::new(&arguments.root)?;
    // A configuration that does not load would stop every GPU container from now on.
    if root.is_live() && !arguments.dry_run {
        let site = Site::new(config.load()?);
        site.panel()?;
        let node = host::probe(&site.config, &site.cache, Freshness::Fresh);
        output::say(format!("Policies compiled and node probed: {}.", node.summary()))?;
        if let Err(error) = crate::trust::check_if_root(&std::env::current_exe()?) {
            output::remark(&format!(
                "root will run this program for every container, and {error:#}"
            ));
        }
    }
    for &engine in &arguments.engine {
        let (steps, notes) = install::plan_install(engine, &root, config)?;
        carry_out(engine, &steps, &root, arguments.dry_run, "is installed already")?;
        notes.iter().try_for_each(output::say)?;
    }
    Ok(Exit::Success)
}

pub fn uninstall(arguments: Arguments) -> Result<Exit> {
    let root = Root::new(&arguments.root)?;
    for &engine in &arguments.engine {
        carry_out(
            engine,
            &install::plan_uninstall(engine, &root)?,
            &root,
            arguments.dry_run,
            "has nothing of cudagate's to undo",
        )?;
    }
    Ok(Exit::Success)
}

fn carry_out(
    engine: Engine,
    steps: &[Step],
    root: &Root,
    dry_run: bool,
    if_nothing: &str,
) -> Result<()> {
    for step in steps {
        if !dry_run {
            step.take(root)?;
        }
        if step.is_visible {
            output::print(&if dry_run {
                step.diff(root)
            } else {
                format!("{}\n", step.summary())
            })?;
        }
    }
    match steps.iter().any(|step| step.is_visible) {
        true if dry_run => output::say("Nothing was changed."),
        true => output::say(engine.restart_advice()),
        false => output::say(format!("{engine} {if_nothing}.")),
    }
}
