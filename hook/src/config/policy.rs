//! The `[[policy]]` tables.

use super::{Document, Mode};
use crate::engine::{BUNDLED, Bundled};
use crate::text;
use anyhow::Result;
use cudagate_sdk::Pattern;
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::{Path, PathBuf};

/// A table as written.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Entry {
    name: String,
    path: Option<PathBuf>,
    sha256: Option<String>,
    #[serde(default)]
    mode: Mode,
    #[serde(default)]
    on_error: OnError,
    /// Run before the bundled policies.
    #[serde(default)]
    before: bool,
    grants: Option<Grants>,
    #[serde(default)]
    #[expect(dead_code, reason = "taken from the document, for the policy's own schema to shape")]
    settings: serde_json::Map<String, serde_json::Value>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum OnError {
    #[default]
    Reject,
    Allow,
}

/// What a policy may do besides making findings.
#[derive(Debug, Default, Clone, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub struct Grants {
    /// Choose the driver set.
    pub driver: bool,
    /// Mount host paths at or below these.
    pub mounts: Vec<PathBuf>,
    pub library_paths: bool,
    /// Set variables of these names.
    pub env: Vec<Pattern>,
    /// Waive findings of these codes.
    pub waive: Vec<Pattern>,
    /// Read container files at or below these paths.
    pub read: Vec<PathBuf>,
}

#[derive(Debug, Clone)]
pub enum Origin {
    Bundled(&'static Bundled),
    File { path: PathBuf, sha256: Option<String> },
}

#[derive(Debug, Clone)]
pub struct PolicyConfig {
    pub name: String,
    pub origin: Origin,
    pub mode: Mode,
    pub on_error: OnError,
    pub grants: Grants,
    pub settings: Document,
}

impl PolicyConfig {
    /// Whether a container is refused when this policy cannot be loaded or run.
    pub fn failure_refuses(&self) -> bool {
        self.mode == Mode::Enforce && self.on_error == OnError::Reject
    }
}

impl Grants {
    pub fn everything() -> Self {
        let (all, root) = (vec![Pattern::new("*")], vec![PathBuf::from("/")]);
        Self {
            driver: true,
            mounts: root.clone(),
            library_paths: true,
            env: all.clone(),
            waive: all,
            read: root,
        }
    }

    /// What a bundled policy has when its table gives no `grants`. The wider ones come only with
    /// settings, which are the admin's own words, because an `env` grant costs an early pass.
    fn of_bundled(name: &str, settings: &Document) -> Self {
        let paths = Self { library_paths: true, ..Self::default() };
        match name {
            "driver" => Self { driver: true, ..Self::default() },
            "libraries" if settings.is_empty() => paths,
            "libraries" => Self {
                mounts: settings
                    .get("site-toolkit")
                    .and_then(|path| path.read().ok())
                    .unwrap_or_default(),
                env: ["CUDA_HOME", "CUDA_PATH"].map(Pattern::new).into(),
                ..paths
            },
            "rules" if !settings.is_empty() => {
                let rules = settings.get("rule").map_or(&[][..], Document::items);
                let sets_variables = rules.iter().any(|rule| rule.get("set-env").is_some());
                let all = Self::everything();
                Self {
                    env: if sets_variables { all.env } else { Vec::new() },
                    read: Vec::new(),
                    ..all
                }
            }
            _ => Self::default(),
        }
    }
}

impl PolicyConfig {
    pub fn new(name: &str, origin: Origin, grants: Option<Grants>, settings: Document) -> Self {
        let grants = grants.unwrap_or_else(|| match origin {
            Origin::Bundled(_) => Grants::of_bundled(name, &settings),
            Origin::File { .. } => Grants::default(),
        });
        Self {
            name: name.to_owned(),
            origin,
            mode: Mode::Enforce,
            on_error: OnError::Reject,
            grants,
            settings,
        }
    }
}

pub fn bundled() -> Vec<PolicyConfig> {
    let policy = |bundled: &'static Bundled| {
        PolicyConfig::new(bundled.name, Origin::Bundled(bundled), None, Document::default())
    };
    BUNDLED.iter().map(policy).collect()
}

/// Merges the tables with the bundled policies, in running order.
pub fn arrange<'a>(
    entries: impl Iterator<Item = (Entry, &'a Document)>,
    folder: &Path,
) -> Result<Vec<PolicyConfig>> {
    let (mut before, mut middle, mut after) = (Vec::new(), bundled(), Vec::new());
    let mut names = Vec::new();
    for (entry, table) in entries {
        let name = entry.name;
        if !crate::plan::is_code(&name) {
            return Err(table.mistake(format_args!(
                "policy name `{name}` must be lower-case letters, digits, - and _"
            )));
        }
        if names.contains(&name) {
            return Err(
                table.mistake(format_args!("there are two tables for policy `{name}`; merge them"))
            );
        }
        let slot = BUNDLED.iter().position(|bundled| bundled.name == name);
        let origin = match (entry.path, slot) {
            (Some(path), _) => Origin::File { path: folder.join(path), sha256: entry.sha256 },
            (None, Some(slot)) => Origin::Bundled(&BUNDLED[slot]),
            (None, None) => {
                let nearest = text::nearest(&name, BUNDLED.iter().map(|bundled| bundled.name));
                let hint = nearest
                    .map(|nearest| format!("; did you mean `{nearest}`?"))
                    .unwrap_or_default();
                return Err(table.mistake(format_args!(
                    "policy `{name}` has no `path` and is not bundled{hint}"
                )));
            }
        };
        let paths = entry.grants.iter().flat_map(|grants| grants.mounts.iter().chain(&grants.read));
        if let Some(path) = paths.into_iter().find(|path| !path.is_absolute()) {
            return Err(table
                .mistake(format_args!("the grant `{}` is not an absolute path", path.display())));
        }
        let settings = table.get("settings").cloned().unwrap_or_default();
        let policy = PolicyConfig {
            mode: entry.mode,
            on_error: entry.on_error,
            ..PolicyConfig::new(&name, origin, entry.grants, settings)
        };
        match slot {
            Some(slot) => middle[slot] = policy,
            None if entry.before => before.push(policy),
            None => after.push(policy),
        }
        names.push(name);
    }
    Ok([before, middle, after].concat())
}
