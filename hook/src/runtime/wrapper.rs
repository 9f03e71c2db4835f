//! `cudagate-runtime`: stands in for runc or crun, edits the bundle and runs the real one.

use super::edit::Draft;
use super::hook::{GPU_FLAG, LIFTED_FLAG};
use super::toolkit::ToolkitConfig;
use super::{devices, hook_entry, last_stage, notify, open_site, variables};
use crate::config::{ConfigFile, Mode};
use crate::container::gpus::{self, Evidence};
use crate::container::{Spec, capabilities};
use crate::files::{self, Lifetime};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

/// runc's and crun's global options that take a value.
const VALUED: [&str; 7] =
    ["root", "log", "log-format", "log-level", "criu", "rootless", "cgroup-manager"];

/// The value of an option given as `--x v` or `--x=v`.
pub fn option<'a>(arguments: &[&'a str], names: &[&str]) -> Option<&'a str> {
    arguments.iter().enumerate().find_map(|(index, argument)| match argument.split_once('=') {
        Some((name, value)) if names.contains(&name) => Some(value),
        _ => names.contains(argument).then(|| arguments.get(index + 1).copied())?,
    })
}

/// The verb and what follows it.
fn from_verb<'a, 'b>(mut arguments: &'b [&'a str]) -> &'b [&'a str] {
    while let [first, rest @ ..] = arguments
        && first.starts_with('-')
    {
        arguments = if VALUED.contains(&first.trim_start_matches('-')) {
            rest.get(1..).unwrap_or(&[])
        } else {
            rest
        };
    }
    arguments
}

/// Returns only on failure, which it has reported.
pub fn run(file: &ConfigFile, arguments: &[OsString]) {
    let words: Vec<_> = arguments.iter().map(|argument| argument.to_str().unwrap_or("")).collect();
    let error = match prepare(file, from_verb(&words)).and_then(|()| real_runtime(file)) {
        Ok(runtime) => {
            anyhow::Error::from(std::process::Command::new(&runtime).args(arguments).exec())
                .context(format!("cannot run {}", runtime.display()))
        }
        Err(error) => error,
    };
    // podman shows standard error, and docker and containerd the log.
    let message = crate::cli::error_line(&error);
    _ = writeln!(std::io::stderr(), "{message}");
    if let Some(log) = option(&words, &["--log"]) {
        _ = std::fs::File::options()
            .create(true)
            .append(true)
            .open(log)
            .and_then(|mut log| log.write_all(notify::log_line(&message).as_bytes()));
    }
}

/// It has to be found for every verb and every container, whatever is wrong with the configuration.
pub fn real_runtime(file: &ConfigFile) -> Result<PathBuf> {
    let is_other = |path: &PathBuf| !files::is_this_program(path);
    match file.salvage().runtime {
        Some(path) if path.is_absolute() => {
            Some(path).filter(is_other).context("`runtime` in the configuration is cudagate itself")
        }
        Some(name) => files::find_programs(&name.to_string_lossy())
            .find(is_other)
            .with_context(|| format!("the configured runtime {} is not installed", name.display())),
        None => ["runc", "crun"]
            .into_iter()
            .flat_map(files::find_programs)
            .find(is_other)
            .context("neither runc nor crun is installed; set `runtime` in the configuration"),
    }
}

fn prepare(file: &ConfigFile, command: &[&str]) -> Result<()> {
    let ["create" | "run", options @ ..] = command else { return Ok(()) };
    let bundle = Path::new(
        option(options, &["--bundle", "-bundle", "-b"])
            .filter(|path| !path.is_empty())
            .unwrap_or("."),
    );
    let path = bundle.join("config.json");
    // What is wrong with a bundle, the real runtime says best.
    let Ok(json) = crate::text::read(&path) else { return Ok(()) };
    let spec = Spec::parse(&json, bundle)
        .with_context(|| format!("{} is not an OCI runtime configuration", path.display()))?;
    let (may_ask, evidence) = (devices::may_ask(&spec), gpus::evidence(&spec));
    let own_entry =
        |flag| spec.hooks().any(|entry| entry.has_argument(flag) && entry.is_cudagate());
    // `docker run --gpus 0` asks for none, and still adds the hook that cudagate stands in for.
    let stand_in = || {
        spec.hooks().any(|entry| {
            files::name(entry.hook.path()) == super::LEGACY_HOOK && entry.is_cudagate()
        })
    };
    if !may_ask && evidence == Evidence::None && !own_entry(GPU_FLAG) && !stand_in() {
        return Ok(());
    }

    let mut draft = Draft::parse(&json)?;
    draft.remove_own_hooks();
    let has_toolkit = spec.hooks().any(|entry| entry.is_legacy_toolkit());
    let request = if may_ask && !has_toolkit {
        devices::request(&spec, &ToolkitConfig::load()?)
    } else {
        None
    };
    let mut flags = Vec::from_iter((request.is_some() || own_entry(GPU_FLAG)).then_some(GPU_FLAG));
    if !flags.is_empty() || evidence == Evidence::Certain || (may_ask && has_toolkit) {
        let (site, _) = open_site(file)?;
        // Also when no node is wanted: at createContainer the hook could see only some GPUs.
        let node = site.probe();
        for device in request
            .map(|items| devices::nodes(&items, &node, &capabilities(&spec.env())))
            .transpose()?
            .iter()
            .flatten()
        {
            draft.add_device(device)?;
        }
        if site.config.may_set_variables() {
            variables::set(
                &site,
                &Spec::parse(&draft.to_json(), bundle)?,
                options.last().copied(),
                &mut draft,
            );
        }
        // NVIDIA's hook would refuse an image for which cudagate has compat. The `driver` policy
        // checks the same declarations instead.
        let enforces = |policy: &crate::config::PolicyConfig| {
            policy.name == "driver" && policy.mode == Mode::Enforce
        };
        if own_entry(LIFTED_FLAG) {
            flags.push(LIFTED_FLAG);
        } else if has_toolkit
            && site.config.mode == Mode::Enforce
            && site.config.policies.iter().any(enforces)
        {
            draft.append_variable("NVIDIA_DISABLE_REQUIRE", "true")?;
            flags.push(LIFTED_FLAG);
        }
    }
    let stage = last_stage(&spec);
    draft.add_hook(stage, &hook_entry(file, stage.key(), &flags)?)?;
    let edited = draft.to_json();
    if edited == json { Ok(()) } else { files::replace(&path, edited.as_bytes(), Lifetime::Brief) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verb_is_found_behind_global_options() {
        assert_eq!(
            from_verb(&["--root", "create", "--log=x", "--systemd-cgroup", "delete", "create"]),
            ["delete", "create"]
        );
        assert!(from_verb(&["--version"]).is_empty());
        assert_eq!(option(&["--bundle=/a", "id"], &["--bundle"]), Some("/a"));
        assert_eq!(option(&["-b", "/a=b", "id"], &["-b"]), Some("/a=b"));
    }
}
