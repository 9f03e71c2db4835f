//! Checks one policy's decision against its grants and against earlier policies' actions.

use super::Attributed;
use crate::config::Grants;
use crate::text;
use anyhow::{Context, Result, ensure};
use cudagate_sdk::{Action, Decision, Finding, Input};
use std::path::{Component, Path, PathBuf};

const MAX_ITEMS: usize = 256;
const MAX_LINE: usize = 2000;
const MAX_DETAILS: usize = 32;

/// Whether mount sources have to exist on this machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sources {
    Here,
    /// The decision is about another machine or another time.
    Elsewhere,
}

/// The form of a finding's code and of a policy's name.
pub fn is_code(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
}

/// Policies quote the image, so their words are made safe to show before anything sees them.
pub fn tidy(finding: &mut Finding) {
    finding.details.truncate(MAX_DETAILS);
    for line in
        [&mut finding.message].into_iter().chain(&mut finding.fix).chain(&mut finding.details)
    {
        *line = text::printable(&text::shorten(line.trim(), MAX_LINE)).into_owned();
    }
}

pub fn check(
    decision: &mut Decision,
    grants: &Grants,
    input: &Input,
    sources: Sources,
) -> Result<()> {
    ensure!(
        decision.findings.len().max(decision.actions.len()) <= MAX_ITEMS,
        "it made more than {MAX_ITEMS} findings or actions"
    );
    for finding in &mut decision.findings {
        ensure!(
            is_code(&finding.code),
            "the finding code `{}` is not lower-case letters, digits and hyphens",
            text::shorten(&finding.code, 80)
        );
        tidy(finding);
    }
    for action in &decision.actions {
        check_action(action, grants, input, sources)
            .with_context(|| format!("it may not {action}"))?;
    }
    Ok(())
}

fn check_action(action: &Action, grants: &Grants, input: &Input, sources: Sources) -> Result<()> {
    match action {
        Action::UseDriver { set } => {
            ensure!(grants.driver, "it lacks the `driver` grant");
            ensure!(input.driver_set(set).is_some(), "there is no such set");
        }
        Action::Mount { source, destination } => {
            plain_path(destination)?;
            mount_source(source, grants, sources)?;
        }
        Action::LibraryPath { path, .. } => {
            ensure!(grants.library_paths, "it lacks the `library-paths` grant");
            plain_path(path)?;
        }
        Action::SetEnv { name, value } => {
            ensure!(
                grants.env.iter().any(|pattern| pattern.matches(name)),
                "no `env` grant covers {name}"
            );
            ensure!(
                !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0'),
                "that is no valid variable"
            );
        }
        Action::Waive { code, .. } => ensure!(
            grants.waive.iter().any(|pattern| pattern.matches(code)),
            "no `waive` grant covers {code}"
        ),
        _ => anyhow::bail!("this cudagate does not know it"),
    }
    Ok(())
}

fn plain_path(path: &str) -> Result<&Path> {
    let plain = path.starts_with('/')
        && path.len() < 4096
        && !path.contains('\0')
        && Path::new(path).components().all(|part| part != Component::ParentDir);
    ensure!(plain, "{path} is not an absolute path without `..`");
    Ok(Path::new(path))
}

/// The source with its links resolved, if it is within a grant both as written and as resolved.
pub fn mount_source(source: &str, grants: &Grants, sources: Sources) -> Result<PathBuf> {
    let path = plain_path(source)?;
    ensure!(
        grants.mounts.iter().any(|grant| path.starts_with(grant)),
        "no `mounts` grant covers {source}"
    );
    let real = match path.canonicalize() {
        Err(_) if sources == Sources::Elsewhere => return Ok(path.to_owned()),
        result => result.with_context(|| format!("cannot open {source}"))?,
    };
    let within = grants
        .mounts
        .iter()
        .filter_map(|grant| grant.canonicalize().ok())
        .any(|grant| real.starts_with(grant));
    ensure!(
        within,
        "a link leads from {source} to {}, which no `mounts` grant covers",
        real.display()
    );
    Ok(real)
}

/// Whether two actions want different things in one place.
fn collide(a: &Action, b: &Action) -> bool {
    match (a, b) {
        (Action::UseDriver { set: a }, Action::UseDriver { set: b }) => a != b,
        (
            Action::Mount { source: a, destination: here },
            Action::Mount { source: b, destination: there },
        ) => Path::new(here) == Path::new(there) && Path::new(a) != Path::new(b),
        (Action::SetEnv { name: here, value: a }, Action::SetEnv { name: there, value: b }) => {
            here == there && a != b
        }
        _ => false,
    }
}

/// Says which two policies disagree, if `policy`'s actions collide with earlier ones or each other.
pub fn conflict(policy: &str, actions: &[Action], earlier: &[Attributed]) -> Option<String> {
    actions.iter().enumerate().find_map(|(index, action)| {
        let own = actions[..index].iter().map(|other| (policy, other));
        let mut others =
            earlier.iter().map(|other| (other.policy.as_str(), &other.action)).chain(own);
        let (rival, other) = others.find(|(_, other)| collide(action, other))?;
        Some(format!("policy {rival} wants `{other}`, but policy {policy} wants `{action}`"))
    })
}
