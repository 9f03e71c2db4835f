//! Whether each engine on this machine calls cudagate, and calls it last.

use super::Engine;
use super::engines::{
    CONTAINERD_TOML, CONTAINERS_CONF, DAEMON_JSON, NVIDIA_RUNTIMES, SITE_HOOKS, VENDOR_HOOKS,
    containerd_table,
};
use super::settings::Settings;
use crate::config::ConfigFile;
use crate::doctor::{Health, Status};
use crate::files;
use crate::runtime::{self, toolkit};
use anyhow::Result;
use oci_spec::runtime::Hook;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub fn examine(config: &ConfigFile) -> Vec<(String, Health)> {
    type Check = fn(&ConfigFile) -> Result<Health>;
    let engines: [(Engine, &str, Check); 5] = [
        (Engine::Podman, "podman", podman),
        (Engine::Docker, "dockerd", docker),
        (Engine::Containerd, "containerd", containerd),
        (Engine::CriO, "crio", cri_o),
        (Engine::Nvidia, "nvidia-container-runtime", nvidia),
    ];
    let installed = engines
        .into_iter()
        .filter(|(_, program, _)| files::find_programs(program).next().is_some());
    let health = |check: Check| {
        check(config)
            .unwrap_or_else(|error| Health::warn(format!("{error:#}"), "correct the engine's file"))
    };
    installed.map(|(engine, _, check)| (engine.to_string(), health(check))).collect()
}

fn not_called(engine: Engine) -> Health {
    Health::warn("it does not call cudagate", &format!("run `cudagate install --engine {engine}`"))
}

fn gone(engine: Engine, path: &Path) -> Health {
    Health::fail(
        format!("it calls {}, which does not exist", path.display()),
        &format!("run `cudagate install --engine {engine}`"),
    )
}

/// The files of a configuration and of its drop-in folder, later ones first.
fn layers(main: &str, drop_ins: &str) -> Result<Vec<Settings>> {
    let paths = [PathBuf::from(main)]
        .into_iter()
        .chain(files::list(Path::new(drop_ins)))
        .filter(|path| path.is_file());
    paths.rev().map(|path| Settings::open(&path)).collect()
}

fn hooks(engine: Engine, folders: &[String]) -> Health {
    #[derive(Deserialize)]
    struct File {
        hook: Hook,
        stages: Vec<String>,
    }
    let paths = folders
        .iter()
        .flat_map(|folder| files::list(Path::new(folder)))
        .filter(|path| files::name(path).ends_with(".json"));
    let by_name: BTreeMap<_, _> =
        paths.map(|path| (files::name(&path).to_lowercase(), path)).collect();
    let mut entries = Vec::new();
    for path in by_name.values() {
        let Ok(file) = crate::text::read_json::<File>(path, "a hook file") else { continue };
        let is_late = file.stages.iter().any(|stage| stage == "createContainer");
        if is_late
            || file.stages.iter().any(|stage| stage == "prestart" || stage == "createRuntime")
        {
            entries.push((is_late, path, file.hook));
        }
    }
    entries.sort_by_key(|(is_late, ..)| *is_late);
    match entries
        .iter()
        .rposition(|(_, _, hook)| hook.path().ends_with("cudagate"))
        .map(|index| (&entries[index], entries.get(index + 1)))
    {
        None => not_called(engine),
        Some(((_, _, hook), _)) if !hook.path().exists() => gone(engine, hook.path()),
        Some((_, Some((_, later, _)))) => Health::warn(
            format!("{} runs after cudagate", later.display()),
            "rename the files so that cudagate's sorts last",
        ),
        Some(((_, path, _), None)) => {
            Health::ok(format!("it calls cudagate last, through {}", path.display()))
        }
    }
}

fn podman(_: &ConfigFile) -> Result<Health> {
    let listed = layers(CONTAINERS_CONF, "/etc/containers/containers.conf.d")?
        .iter()
        .find_map(|layer| layer.texts(&["engine", "hooks_dir"]));
    let health = hooks(
        Engine::Podman,
        listed.as_deref().unwrap_or(&[VENDOR_HOOKS.into(), SITE_HOOKS.into()]),
    );
    if listed.is_none() && health.status == Status::Ok {
        return Ok(Health::warn(
            "containers.conf has no hooks_dir, so restarts and rootless starts skip the hook",
            "run `cudagate install --engine podman`",
        ));
    }
    Ok(health)
}

fn cri_o(_: &ConfigFile) -> Result<Health> {
    let listed = layers("/etc/crio/crio.conf", "/etc/crio/crio.conf.d")?
        .iter()
        .find_map(|layer| layer.texts(&["crio", "runtime", "hooks_dir"]));
    Ok(hooks(Engine::CriO, &listed.unwrap_or_else(|| vec![VENDOR_HOOKS.into()])))
}

/// Follows an engine's runtime. The wrapper always puts the hook last.
fn through(engine: Engine, program: Option<String>, config: &ConfigFile) -> Result<Health> {
    let Some(program) = program.map(PathBuf::from) else { return Ok(not_called(engine)) };
    Ok(match files::name(&program) {
        name if name.starts_with("nvidia-container-runtime") && engine != Engine::Nvidia => {
            nvidia(config)?
        }
        runtime::WRAPPER if program.is_absolute() && !program.exists() => gone(engine, &program),
        runtime::WRAPPER => match runtime::wrapper::real_runtime(config) {
            Ok(real) => Health::ok(format!(
                "it calls cudagate last, through {} and then {}",
                program.display(),
                real.display()
            )),
            Err(error) => Health::fail(format!("{error:#}"), "install runc, or set `runtime`"),
        },
        _ => not_called(engine),
    })
}

fn nvidia(config: &ConfigFile) -> Result<Health> {
    let runtimes =
        Settings::open(Path::new(toolkit::PATH))?.texts(&NVIDIA_RUNTIMES).unwrap_or_default();
    through(Engine::Nvidia, runtimes.into_iter().next(), config)
}

fn docker(config: &ConfigFile) -> Result<Health> {
    let settings = Settings::open(Path::new(DAEMON_JSON))?;
    let default = settings.text(&["default-runtime"]).unwrap_or("runc".into());
    let health = through(Engine::Docker, settings.text(&["runtimes", &default, "path"]), config)?;
    let ask = Command::new("timeout")
        .args(["5", "docker", "info", "--format", "{{.DefaultRuntime}}"])
        .stdin(Stdio::null())
        .output();
    let running = ask
        .ok()
        .filter(|output| output.status.success())
        .map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned());
    Ok(
        match running.filter(|running| {
            !running.is_empty() && *running != default && health.status == Status::Ok
        }) {
            Some(running) => Health::warn(
                format!("the running daemon still has `{running}` as its default runtime"),
                "run `systemctl restart docker`",
            ),
            None => health,
        },
    )
}

fn containerd(config: &ConfigFile) -> Result<Health> {
    let settings = Settings::open(Path::new(CONTAINERD_TOML))?;
    if settings
        .texts(&["disabled_plugins"])
        .is_some_and(|plugins| plugins.iter().any(|plugin| plugin.ends_with("cri")))
    {
        return Ok(Health::ok("its CRI plugin is off, so its clients choose the runtime"));
    }
    let table = containerd_table(&settings);
    let default =
        settings.text(&[&table[..], &["default_runtime_name"]].concat()).unwrap_or("runc".into());
    through(
        Engine::Containerd,
        settings.text(&[&table[..], &["runtimes", &default, "options", "BinaryName"]].concat()),
        config,
    )
}
