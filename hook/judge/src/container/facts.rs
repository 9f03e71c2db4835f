//! What a policy, and so the decision log, gets to see of a container.

use crate::Container;
use crate::config::Config;
use crate::config::PolicyConfig;
use crate::error::Result;
use cudagate_formats::{capabilities, text};
use cudagate_sdk::Pattern;
use cudagate_sdk::wants::Wants;
use std::collections::BTreeMap;

const ENV_PREFIXES: [&str; 3] = ["CUDA_", "NVIDIA_", "CUDAGATE_"];
const ENV_NAMES: [&str; 9] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "LD_BIND_NOW",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYTHONPATH",
    "PYTHONHOME",
    "_CUDA_COMPAT_PATH",
];
/// `NVIDIA_API_KEY` has a listed prefix.
const SECRET_WORDS: [&str; 8] =
    ["KEY", "TOKEN", "SECRET", "PASS", "CREDENTIAL", "AUTH", "URL", "PROXY"];

const ANNOTATIONS: [&str; 8] = [
    "io.kubernetes.cri.image-name",
    "io.kubernetes.cri.sandbox-name",
    "io.kubernetes.cri.sandbox-namespace",
    "io.kubernetes.cri.container-name",
    "io.kubernetes.cri-o.ImageName",
    "io.kubernetes.pod.name",
    "io.kubernetes.pod.namespace",
    "io.kubernetes.container.name",
];

const MAX_ENTRIES: usize = 256;
const MAX_VALUE: usize = 16 << 10;
const MAX_TOTAL: usize = 256 << 10;

fn is_listed_variable(name: &str) -> bool {
    let secret = || SECRET_WORDS.iter().any(|word| name.to_ascii_uppercase().contains(word));
    name.starts_with("NVIDIA_REQUIRE_")
        || ENV_NAMES.contains(&name)
        || (ENV_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) && !secret())
}

fn is_exposed(name: &str, listed: fn(&str) -> bool, added: &[Pattern]) -> bool {
    name.len() < 256 && (listed(name) || added.iter().any(|pattern| pattern.matches(name)))
}

impl Config {
    /// A setting about a name that policies are not shown would never match, and nothing would say so.
    pub(crate) fn check_visible(&self, policy: &PolicyConfig, wants: &Wants) -> Result<()> {
        let variables = wants.variables.iter().filter(|named| !self.exposes_variable(&named.name));
        let annotations =
            wants.annotations.iter().filter(|named| !self.exposes_annotation(&named.name));
        let mut hidden = (variables.map(|named| (named, "expose-env")))
            .chain(annotations.map(|named| (named, "expose-annotations")));
        hidden.next().map_or(Ok(()), |(named, list)| {
            let message =
                format!("{} cannot see `{}`; add it to `{list}`", policy.name, named.name);
            Err(policy.settings.at(&named.path).mistake(message))
        })
    }

    pub fn exposes_variable(&self, name: &str) -> bool {
        is_exposed(name, is_listed_variable, &self.expose_env)
    }

    pub fn exposes_annotation(&self, name: &str) -> bool {
        is_exposed(name, |name| ANNOTATIONS.contains(&name), &self.expose_annotations)
    }
}

fn exposed(
    all: &BTreeMap<String, String>,
    exposes: impl Fn(&str) -> bool,
    added: &[Pattern],
) -> BTreeMap<String, String> {
    let mut shown: Vec<_> = all.iter().filter(|(name, _)| exposes(name)).collect();
    // A flood of variables must not push out the declarations, or the ones that the site named.
    let is_named = |name: &str| {
        added.iter().any(|pattern| pattern.to_string() == name) || ENV_NAMES.contains(&name)
    };
    let declares = |name: &str| name.starts_with("NVIDIA_REQUIRE_") || name == "CUDA_VERSION";
    shown.sort_by_cached_key(|(name, _)| (!is_named(name), !declares(name)));
    let mut total = 0;
    let shown = shown.into_iter().take(MAX_ENTRIES).map(|(name, value)| {
        let value = text::shorten(value, if total < MAX_TOTAL { MAX_VALUE } else { 256 });
        total += value.len();
        (name.clone(), value.into_owned())
    });
    shown.collect()
}

impl Container {
    /// Without its GPUs, which depend on the node.
    pub(crate) fn facts(&self, config: &Config) -> cudagate_sdk::Container {
        cudagate_sdk::Container {
            image: self.names.image.clone(),
            image_digests: self.names.digests.clone(),
            program: self
                .process
                .args
                .first()
                .map(|program| text::shorten(program, 4096).into_owned()),
            env: exposed(
                self.process.env.all(),
                |name| config.exposes_variable(name),
                &config.expose_env,
            ),
            annotations: exposed(
                &self.annotations,
                |name| config.exposes_annotation(name),
                &config.expose_annotations,
            ),
            gpus: Vec::new(),
            devices: self.devices.clone(),
            mounts: Vec::new(),
            commands: Vec::new(),
            privileged: self.privileged,
            capabilities: capabilities::asked(&self.process.env),
            read_only: self.read_only,
            site_disables_require: false,
        }
    }
}
