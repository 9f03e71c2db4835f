//! What each engine needs.

use super::settings::Settings;
use super::{Edit, Root};
use crate::config::ConfigFile;
use crate::runtime::{self, LEGACY_HOOK, WRAPPER, toolkit};
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

pub const CONTAINERS_CONF: &str = "/etc/containers/containers.conf";
pub const VENDOR_HOOKS: &str = "/usr/share/containers/oci/hooks.d";
pub const SITE_HOOKS: &str = "/etc/containers/oci/hooks.d";
pub const DAEMON_JSON: &str = "/etc/docker/daemon.json";
pub const CONTAINERD_TOML: &str = "/etc/containerd/config.toml";
pub const NVIDIA_RUNTIMES: [&str; 2] = ["nvidia-container-runtime", "runtimes"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Engine {
    Podman,
    Docker,
    Containerd,
    #[value(alias = "crio")]
    CriO,
    Nvidia,
}

impl std::fmt::Display for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.to_possible_value().expect("none is skipped").get_name())
    }
}

fn key(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| name.to_string()).collect()
}

/// Where containerd's runtimes are, which depends on the file's version.
pub fn containerd_table(settings: &Settings) -> [&'static str; 3] {
    let plugin = match settings.get(&["version"]).and_then(|version| version.as_u64()) {
        Some(3..) => "io.containerd.cri.v1.runtime",
        None if is_blank(settings) => "io.containerd.grpc.v1.cri",
        Some(2) => "io.containerd.grpc.v1.cri",
        _ => "cri",
    };
    ["plugins", plugin, "containerd"]
}

fn is_blank(settings: &Settings) -> bool {
    settings.get(&[""; 0]) == Some(json!({}))
}

struct Planner<'a> {
    root: &'a Root,
    config: &'a ConfigFile,
    /// This program, as the installed machine will see it.
    program: PathBuf,
    edits: Vec<Edit>,
    notes: Vec<String>,
}

impl Engine {
    pub(super) fn edits(
        self,
        root: &Root,
        config: &ConfigFile,
    ) -> Result<(Vec<Edit>, Vec<String>)> {
        let own = std::env::current_exe().context("cannot tell where this program is")?;
        let packaged = ["/usr/bin/cudagate", "/usr/local/bin/cudagate"]
            .map(PathBuf::from)
            .into_iter()
            .find(|path| !root.is_live() && root.host_path(path).is_file());
        let program = packaged
            .unwrap_or_else(|| Path::new("/").join(own.strip_prefix(&root.0).unwrap_or(&own)));
        let mut planner = Planner { root, config, program, edits: Vec::new(), notes: Vec::new() };
        match self {
            Self::Podman => planner.podman(),
            // CRI-O reads this folder unless told otherwise, and has no precreate stage.
            Self::CriO => planner.hook_file(VENDOR_HOOKS, "zz-cudagate-crio", "prestart"),
            Self::Docker => planner.docker(),
            Self::Containerd => planner.containerd(),
            Self::Nvidia => planner.nvidia(),
        }?;
        Ok((planner.edits, planner.notes))
    }

    pub fn restart_advice(self) -> &'static str {
        match self {
            Self::Podman | Self::Nvidia => {
                "Nothing needs a restart; this holds from the next container on."
            }
            Self::Docker => "Now run `systemctl restart docker`.",
            Self::Containerd => "Now run `systemctl restart containerd`.",
            Self::CriO => {
                "Nothing needs a restart, unless the hooks folder is new: then run `systemctl restart crio`."
            }
        }
    }
}

impl Planner<'_> {
    /// Hooks run in the order of their files' names, so ours begin with `zz`.
    fn hook_file(&mut self, folder: &str, name: &str, stage: &str) -> Result<()> {
        let mut hook = runtime::hook_entry(self.config, stage, &[])?;
        hook.set_path(self.program.clone());
        let file = json!({ "version": "1.0.0", "hook": hook, "when": { "always": true }, "stages": [stage] });
        self.edits.push(Edit::File(format!("{folder}/{name}.json"), format!("{file:#}\n")));
        Ok(())
    }

    /// The wrapper's path: the package's own link, or a new one.
    fn wrapper(&mut self) -> String {
        if let Some(path) =
            self.config.0.as_ref().filter(|path| *path != Path::new(crate::config::DEFAULT_PATH))
        {
            self.notes.push(format!(
                "{WRAPPER} reads {}, not {}; make the first a link to the second.",
                crate::config::DEFAULT_PATH,
                path.display()
            ));
        }
        let (beside, local) =
            (self.program.with_file_name(WRAPPER), Path::new("/usr/local/bin").join(WRAPPER));
        if self
            .root
            .host_path(&beside)
            .read_link()
            .is_ok_and(|target| target == Path::new("cudagate"))
        {
            return beside.display().to_string();
        }
        self.edits.push(Edit::Link(local.clone(), self.program.clone()));
        local.display().to_string()
    }

    fn podman(&mut self) -> Result<()> {
        self.hook_file(SITE_HOOKS, "zz-cudagate", "prestart")?;
        // CRI-O may read the site's folder too, and refuses a stage that it does not know.
        let precreate = if self.root.host_path(Path::new("/etc/crio")).exists() {
            "/etc/cudagate/hooks.d"
        } else {
            SITE_HOOKS
        };
        self.hook_file(precreate, "zz-cudagate-precreate", "precreate")?;
        // Unless containers.conf names the folder, `podman restart` skips the hooks in it.
        let listed = self.root.settings(CONTAINERS_CONF)?.texts(&["engine", "hooks_dir"]);
        let mut folders = listed.unwrap_or_else(|| vec![VENDOR_HOOKS.into()]);
        for folder in [SITE_HOOKS, precreate] {
            if folders.iter().all(|known| Path::new(known) != Path::new(folder)) {
                folders.push(folder.into());
            }
        }
        let values = vec![
            (key(&["engine", "hooks_dir"]), json!(folders)),
            (key(&["engine", "runtimes", "cudagate"]), json!([self.wrapper()])),
        ];
        self.edits.push(Edit::Keys(CONTAINERS_CONF, values));
        self.notes.push("Without NVIDIA's toolkit, give out GPUs with `cudagate cdi generate` or `podman --runtime cudagate`.".into());
        Ok(())
    }

    /// Whether cudagate can become the default in place of `current`.
    fn may_replace(&mut self, current: Option<&str>) -> bool {
        match current {
            None | Some("runc" | "cudagate") => return true,
            Some("nvidia") => self.notes.push("The default runtime stays `nvidia`. To put cudagate under it, run `cudagate install --engine nvidia`.".into()),
            Some(other) => self.notes.push(format!("The default runtime stays `{other}`. Ask for the runtime `cudagate` for GPU containers.")),
        }
        false
    }

    fn docker(&mut self) -> Result<()> {
        let default = self.root.settings(DAEMON_JSON)?.text(&["default-runtime"]);
        let mut values = vec![(key(&["runtimes", "cudagate", "path"]), json!(self.wrapper()))];
        values.extend(
            self.may_replace(default.as_deref())
                .then(|| (key(&["default-runtime"]), json!("cudagate"))),
        );
        let stand_in = Path::new("/usr/local/bin").join(LEGACY_HOOK);
        let places = ["/usr/bin", "/usr/sbin", "/usr/local/sbin", "/usr/local/bin"]
            .map(|folder| self.root.host_path(&Path::new(folder).join(LEGACY_HOOK)));
        let is_nvidias = |path: &PathBuf| {
            path.exists() && !path.read_link().is_ok_and(|target| target.ends_with("cudagate"))
        };
        if !places.iter().any(is_nvidias) {
            self.edits.push(Edit::Link(stand_in, self.program.clone()));
        }
        self.edits.push(Edit::Keys(DAEMON_JSON, values));
        Ok(())
    }

    fn containerd(&mut self) -> Result<()> {
        let settings = self.root.settings(CONTAINERD_TOML)?;
        let table = containerd_table(&settings);
        let under = |names: &[&str]| key(&[&table, names].concat());
        let default = settings.text(&under(&["default_runtime_name"]));
        // runc's table has what the site needs of any runtime, such as SystemdCgroup.
        let model = settings
            .get(&under(&["runtimes", "cudagate"]))
            .or_else(|| settings.get(&under(&["runtimes", "runc"])));
        let mut runtime = model.filter(Value::is_object).unwrap_or(json!({}));
        runtime["runtime_type"] = json!("io.containerd.runc.v2");
        ensure!(
            runtime["options"].is_object() || runtime["options"].is_null(),
            "{CONTAINERD_TOML}: the runtime's `options` is not a table"
        );
        let wrapper = self.wrapper();
        runtime["options"]["BinaryName"] = json!(wrapper);
        let mut values = Vec::from_iter(is_blank(&settings).then(|| (key(&["version"]), json!(2))));
        values.extend(
            self.may_replace(default.as_deref())
                .then(|| (under(&["default_runtime_name"]), json!("cudagate"))),
        );
        values.push((under(&["runtimes", "cudagate"]), runtime));
        self.edits.push(Edit::Keys(CONTAINERD_TOML, values));
        self.notes
            .push(format!("This is for the CRI plugin, which Kubernetes uses. With ctr, pass `--runc-binary {wrapper}`."));
        Ok(())
    }

    fn nvidia(&mut self) -> Result<()> {
        let listed = self
            .root
            .settings(toolkit::PATH)?
            .texts(&NVIDIA_RUNTIMES)
            .unwrap_or_else(|| key(&["runc", "crun"]));
        let others = listed.into_iter().filter(|runtime| !runtime.ends_with(WRAPPER));
        let runtimes: Vec<_> = [self.wrapper()].into_iter().chain(others).collect();
        self.edits.push(Edit::Keys(toolkit::PATH, vec![(key(&NVIDIA_RUNTIMES), json!(runtimes))]));
        Ok(())
    }
}
