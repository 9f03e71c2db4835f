//! Registers cudagate with an engine, and takes that back.
//!
//! An engine's needs are a list of edits. A receipt keeps what each file was, so that uninstalling
//! restores it to the byte or, if it has been edited since, puts back only cudagate's keys.

mod engines;
mod examine;
mod receipt;
mod root;
mod settings;
mod step;

pub use engines::Engine;
pub use examine::examine;
pub use root::Root;
pub use step::Step;

use crate::config::ConfigFile;
use anyhow::{Context, Result, ensure};
use receipt::{Changed, other_receipts, receipt, receipt_path, shared_with_others};
use serde_json::Value;
use settings::Settings;
use std::path::{Path, PathBuf};
use step::Action;

const BACKUP: &str = "cudagate-backup";

/// Something that an engine needs.
enum Edit {
    File(String, String),
    Link(PathBuf, PathBuf),
    /// Values for keys of a JSON or TOML file.
    Keys(&'static str, Vec<(Vec<String>, Value)>),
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
