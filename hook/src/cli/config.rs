use super::{Exit, output};
use crate::site::lint;
use anyhow::Result;
use cudagate_judge::Site;
use cudagate_judge::config::{Config, ConfigFile, Mode, sources};
use std::path::{Path, PathBuf};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Print what all the files come to, and where each value is from
    Show {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Check the files and the policies; exits 1 on a mistake, a dead rule or an expired waiver
    Check {
        /// A config.toml, or its folder [default: that of --config]
        path: Option<PathBuf>,
    },
}

#[derive(serde::Serialize)]
struct Shown<'a> {
    digest: Option<&'a str>,
    bundle: Option<&'a Path>,
    pulls_bundles: bool,
    mode: Mode,
    checks_declarations: bool,
    log: &'a Path,
    values: serde_json::Value,
}

fn show(config: &Config, json: bool) -> Result<()> {
    let document = config.with_defaults();
    if json {
        return output::print_json(&Shown {
            digest: config.digest.as_deref(),
            bundle: config.bundle.as_deref(),
            pulls_bundles: config.site.from.is_some(),
            mode: config.mode,
            checks_declarations: config.checks_declarations(),
            log: &config.log.path,
            values: document.shape(&true.into())?,
        });
    }
    output::print(&format!("# {}\n{}", config.digest.as_deref().unwrap_or(""), document.to_toml()))
        .map(drop)
}

fn check(file: &ConfigFile) -> Result<Exit> {
    let load = || {
        let mut config = file.load_to_judge()?;
        // A policy that may fail without stopping a container is broken all the same.
        for policy in config.policies.iter_mut().filter(|policy| policy.mode != Mode::Off) {
            (policy.mode, policy.on_error) = (Mode::Enforce, Default::default());
        }
        let site = Site::new(config);
        site.policies().map(|policies| (lint::doubts(&policies), site.config.digest))
    };
    let (problems, digest) = load().unwrap_or_else(|error| (vec![error.to_string()], None));
    problems.iter().try_for_each(output::say)?;
    if problems.is_empty() {
        output::say(format!("The configuration is valid: {}.", digest.unwrap_or_default()))?;
    }
    Ok(Exit::unless(!problems.is_empty()))
}

pub fn run(file: &ConfigFile, command: Command) -> Result<Exit> {
    match command {
        Command::Show { json } => show(&file.load_to_judge()?, json).map(|()| Exit::Success),
        Command::Check { path: None } => check(file),
        Command::Check { path: Some(path) } => {
            check(&ConfigFile(Some(if path.is_dir() { path.join(sources::MAIN) } else { path })))
        }
    }
}
