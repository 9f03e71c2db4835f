//! Registers cudagate with an engine, and takes that back.
//!
//! An engine's needs are a list of edits. A receipt keeps what each file was, so that uninstalling
//! restores it to the byte or, if it has been edited since, puts back only cudagate's keys.

mod engines;
mod examine;
mod settings;

pub use engines::Engine;
pub use examine::{Health, Status, examine};

use crate::config::ConfigFile;
use crate::files::{self, Lifetime};
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use settings::Settings;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const BACKUP: &str = "cudagate-backup";

/// The tree that is being changed. Paths in edits and receipts are as they are inside it.
pub struct Root(PathBuf);

impl Root {
    pub fn new(path: &Path) -> Result<Self> {
        path.canonicalize().map(Self).with_context(|| format!("cannot open {}", path.display()))
    }

    pub fn is_live(&self) -> bool {
        self.0 == Path::new("/")
    }

    fn host_path(&self, path: &Path) -> PathBuf {
        self.0.join(path.strip_prefix("/").unwrap_or(path))
    }

    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        match std::fs::read(self.host_path(path)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            result => result
                .map(Some)
                .with_context(|| format!("cannot read {}", self.host_path(path).display())),
        }
    }

    fn settings(&self, path: &str) -> Result<Settings> {
        Settings::open(&self.host_path(Path::new(path)))
    }
}

/// Something that an engine needs.
enum Edit {
    File(String, String),
    Link(PathBuf, PathBuf),
    /// Values for keys of a JSON or TOML file.
    Keys(&'static str, Vec<(Vec<String>, Value)>),
}

#[derive(Default, Serialize, Deserialize)]
struct Receipt {
    files: BTreeMap<PathBuf, Changed>,
    links: BTreeMap<PathBuf, PathBuf>,
    /// Folders that were created, in order, so that each follows its parent.
    folders: BTreeSet<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
struct Changed {
    existed: bool,
    /// The digest of what was written. Absent once someone else's edits are mixed in.
    written: Option<String>,
    /// Each key that was set, with its value before.
    keys: Vec<(Vec<String>, Option<Value>)>,
}

pub struct Step {
    path: PathBuf,
    action: Action,
    /// False for backups, receipts and folders.
    pub is_visible: bool,
}

enum Action {
    Write(Vec<u8>),
    /// A copy of another file, with its mode.
    Copy(PathBuf),
    Link(PathBuf),
    Remove,
    RemoveIfEmpty,
}

fn receipt_path(engine: Engine) -> PathBuf {
    format!("/var/lib/cudagate/installed/{engine}.json").into()
}

fn receipt(engine: Engine, root: &Root) -> Result<Option<Receipt>> {
    let path = root.host_path(&receipt_path(engine));
    path.exists()
        .then(|| crate::text::read_json(&path, "a receipt of `cudagate install`"))
        .transpose()
}

fn other_receipts(engine: Engine, root: &Root) -> impl Iterator<Item = Receipt> {
    let others = Engine::value_variants().iter().filter(move |other| **other != engine);
    others.filter_map(|other| receipt(*other, root).ok().flatten())
}

fn shared_with_others(link: &Path, engine: Engine, root: &Root) -> bool {
    other_receipts(engine, root).any(|receipt| receipt.links.contains_key(link))
}

/// The steps, and what to tell the admin.
pub fn plan_install(
    engine: Engine,
    root: &Root,
    config: &ConfigFile,
) -> Result<(Vec<Step>, Vec<String>)> {
    let (edits, notes) = engine.edits(root, config)?;
    let mut receipt = receipt(engine, root)?.unwrap_or_default();
    let (mut backups, mut steps) = (Vec::new(), Vec::new());
    for edit in edits {
        let (path, contents, keys) = match edit {
            Edit::Link(link, target) => {
                let found = root.host_path(&link).read_link().ok();
                let is_ours =
                    receipt.links.contains_key(&link) || shared_with_others(&link, engine, root);
                ensure!(
                    is_ours
                        || found.as_ref() == Some(&target)
                        || root.host_path(&link).symlink_metadata().is_err(),
                    "{} exists, and is not cudagate's",
                    link.display()
                );
                if is_ours || found.is_none() {
                    receipt.links.insert(link.clone(), target.clone());
                }
                if found.as_ref() != Some(&target) {
                    steps.push(Step { path: link, action: Action::Link(target), is_visible: true });
                }
                continue;
            }
            Edit::File(path, contents) => (PathBuf::from(path), contents.into_bytes(), Vec::new()),
            Edit::Keys(path, values) => {
                let mut settings = root.settings(path)?;
                let differing: Vec<_> = values
                    .into_iter()
                    .filter(|(key, value)| settings.get(key).as_ref() != Some(value))
                    .collect();
                if differing.is_empty() {
                    continue;
                }
                let before =
                    differing.iter().map(|(key, _)| (key.clone(), settings.get(key))).collect();
                differing
                    .iter()
                    .try_for_each(|(key, value)| settings.set(key, Some(value)))
                    .with_context(|| path.to_owned())?;
                (path.into(), settings.to_bytes(), before)
            }
        };
        let old = root.read(&path)?;
        if old.as_ref() == Some(&contents) {
            continue;
        }
        let old_digest = old.as_deref().map(crate::engine::digest);
        let changed = receipt.files.entry(path.clone()).or_insert_with(|| {
            backups.extend(old.is_some().then(|| Step {
                path: path.with_added_extension(BACKUP),
                action: Action::Copy(path.clone()),
                is_visible: false,
            }));
            Changed { existed: old.is_some(), written: old_digest.clone(), keys: Vec::new() }
        });
        changed.written = (changed.written == old_digest || keys.is_empty())
            .then(|| crate::engine::digest(&contents));
        let new_keys: Vec<_> = keys
            .into_iter()
            .filter(|(key, _)| changed.keys.iter().all(|(known, _)| known != key))
            .collect();
        changed.keys.extend(new_keys);
        steps.push(Step { path, action: Action::Write(contents), is_visible: true });
    }
    for path in steps.iter().map(|step| &step.path).chain([&receipt_path(engine)]) {
        receipt.folders.extend(
            path.ancestors()
                .skip(1)
                .filter(|folder| !root.host_path(folder).exists())
                .map(Path::to_owned),
        );
    }
    // Whichever engine is uninstalled last removes the folders that they share.
    receipt.folders.extend(other_receipts(engine, root).flat_map(|other| other.folders));
    // The receipt goes before the changes, so that an interrupted installation can be undone.
    backups.push(Step {
        path: receipt_path(engine),
        action: Action::Write(serde_json::to_vec_pretty(&receipt)?),
        is_visible: false,
    });
    Ok((backups.into_iter().chain(steps).collect(), notes))
}

pub fn plan_uninstall(engine: Engine, root: &Root) -> Result<Vec<Step>> {
    let Some(receipt) = receipt(engine, root)? else { return Ok(Vec::new()) };
    let (mut steps, mut tidying) = (Vec::new(), Vec::new());
    for (path, changed) in receipt.files {
        let backup = path.with_added_extension(BACKUP);
        let original = if changed.existed { root.read(&backup)? } else { None };
        tidying.extend(original.is_some().then_some(backup));
        let Some(now) = root.read(&path)? else { continue };
        let untouched = changed.written == Some(crate::engine::digest(&now))
            && original.is_some() == changed.existed;
        let action = if untouched || changed.keys.is_empty() {
            original.map_or(Action::Remove, Action::Write)
        } else {
            let mut settings = Settings::open(&root.host_path(&path))?;
            changed.keys.iter().try_for_each(|(key, before)| settings.set(key, before.as_ref()))?;
            Action::Write(settings.to_bytes())
        };
        steps.push(Step { path, action, is_visible: true });
    }
    for (link, target) in receipt.links {
        if root.host_path(&link).read_link().ok() == Some(target)
            && !shared_with_others(&link, engine, root)
        {
            steps.push(Step { path: link, action: Action::Remove, is_visible: true });
        }
    }
    tidying.push(receipt_path(engine));
    steps.extend(tidying.into_iter().map(|path| Step {
        path,
        action: Action::Remove,
        is_visible: false,
    }));
    steps.extend(receipt.folders.into_iter().rev().map(|path| Step {
        path,
        action: Action::RemoveIfEmpty,
        is_visible: false,
    }));
    Ok(steps)
}

impl Step {
    pub fn take(&self, root: &Root) -> Result<()> {
        let path = root.host_path(&self.path);
        let folder = path.parent().unwrap_or(&path);
        // An absolute link in a machine image leads into the machine that is building it.
        let real = path
            .ancestors()
            .skip(usize::from(matches!(self.action, Action::Link(_) | Action::Remove)))
            .find_map(|step| step.canonicalize().ok());
        ensure!(
            real.is_some_and(|real| real.starts_with(&root.0)),
            "{} leads out of {}",
            path.display(),
            root.0.display()
        );
        match &self.action {
            Action::Write(contents) => return files::replace(&path, contents, Lifetime::Lasting),
            Action::Copy(original) => std::fs::copy(root.host_path(original), &path)
                .and_then(|_| std::fs::File::open(&path)?.sync_all()),
            Action::Link(target) => files::create_folders(folder).and_then(|()| {
                let temporary = tempfile::Builder::new()
                    .make_in(folder, |name| std::os::unix::fs::symlink(target, name))?;
                Ok(temporary.persist(&path)?)
            }),
            Action::Remove => std::fs::remove_file(&path),
            Action::RemoveIfEmpty => std::fs::remove_dir(&path).or(Ok(())),
        }
        .with_context(|| format!("cannot change {}", path.display()))
    }

    pub fn summary(&self) -> String {
        match &self.action {
            Action::Link(target) => {
                format!("linked {} to {}", self.path.display(), target.display())
            }
            Action::Remove | Action::RemoveIfEmpty => format!("removed {}", self.path.display()),
            _ => format!("wrote {}", self.path.display()),
        }
    }

    pub fn diff(&self, root: &Root) -> String {
        let name = self.path.display().to_string();
        match &self.action {
            Action::Write(new) => {
                let old = root.read(&self.path).ok().flatten().unwrap_or_default();
                let (old, new) = (String::from_utf8_lossy(&old), String::from_utf8_lossy(new));
                similar::TextDiff::from_lines(&*old, &*new)
                    .unified_diff()
                    .header(&name, &name)
                    .to_string()
            }
            Action::Link(target) => format!("would link {name} to {}\n", target.display()),
            _ => format!("would remove {name}\n"),
        }
    }
}
