//! Runs the policies.

use super::grants::{self, Sources};
use super::{Attributed, GrantedMount, Outcome, Plan, Reported, Verdict};
use crate::config::{Mode, OnError, PolicyConfig};
use crate::engine::{Answers, Engine, Facts, Policy, Trace};
use crate::image::ImagePath;
use anyhow::{Context, Result};
use cudagate_sdk::{Action, Decision, Earlier, Finding, Input, Severity};
use serde::{Deserialize, Serialize};
use std::rc::Rc;
use std::time::Instant;

/// The policies that are switched on, loaded and in order.
pub struct Panel(Vec<(PolicyConfig, Result<Policy>)>);

/// One policy's part in a decision.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    pub name: String,
    /// Absent if it could not be loaded.
    pub sha256: Option<String>,
    pub mode: Mode,
    pub micros: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub compiled: bool,
    #[serde(flatten)]
    pub decision: Decision,
    #[serde(flatten)]
    pub trace: Trace,
}

pub struct Judgement {
    pub outcome: Outcome,
    pub runs: Vec<Run>,
    /// Absent if the container is refused.
    pub plan: Option<Plan>,
}

impl Panel {
    /// A policy that cannot be loaded is an error only if its failing would refuse a container.
    pub fn load(engine: &Engine, policies: &[PolicyConfig]) -> Result<Self> {
        Self::load_with(policies, |config| Policy::load(engine, config))
    }

    pub fn load_with(
        policies: &[PolicyConfig],
        load: impl Fn(&PolicyConfig) -> Result<Policy>,
    ) -> Result<Self> {
        let on = policies.iter().filter(|config| config.mode != Mode::Off);
        let loaded = on.map(|config| match load(config) {
            Err(error) if config.failure_refuses() => {
                Err(error).with_context(|| format!("policy {}", config.name))
            }
            policy => Ok((config.clone(), policy)),
        });
        loaded.collect::<Result<_>>().map(Self)
    }

    pub fn of(policies: impl IntoIterator<Item = (PolicyConfig, Policy)>) -> Self {
        Self(policies.into_iter().map(|(config, policy)| (config, Ok(policy))).collect())
    }

    /// One policy by itself, enforcing.
    pub fn only(&self, name: &str) -> Self {
        let named = self.0.iter().filter(|(config, _)| config.name == name);
        Self::of(named.filter_map(|(config, policy)| {
            Some((
                PolicyConfig { mode: Mode::Enforce, ..config.clone() },
                policy.as_ref().ok()?.clone(),
            ))
        }))
    }

    pub fn judge(&self, input: &Input, answers: Rc<dyn Answers>, sources: Sources) -> Judgement {
        let facts = Facts::new(input);
        let (mut earlier, mut plan) = (Earlier::default(), Plan::default());
        let (mut findings, mut actions, mut runs) =
            (Vec::new(), Vec::<Attributed>::new(), Vec::new());

        for (config, policy) in &self.0 {
            let started = Instant::now();
            let (decision, trace) = match policy {
                Ok(policy) => policy.decide(facts.after(&earlier), answers.clone(), config),
                Err(error) => (Err(anyhow::anyhow!("{error:#}")), Trace::default()),
            };
            let checked = decision.and_then(|mut decision| {
                grants::check(&mut decision, &config.grants, input, sources)?;
                Ok(decision)
            });
            let decision = match checked {
                Ok(decision) => match grants::conflict(&config.name, &decision.actions, &actions) {
                    // Its findings stand, so that `on-error = "allow"` cannot lose a refusal.
                    Some(conflict) => decision
                        .findings
                        .into_iter()
                        .chain([failure(config, "policy-conflict", conflict)])
                        .collect(),
                    None => decision,
                },
                Err(error) => failure(
                    config,
                    "policy-error",
                    format!("policy {} failed: {error:#}", config.name),
                )
                .into(),
            };

            for finding in &decision.findings {
                let mut reported = Reported::new(&config.name, finding.clone());
                if config.mode == Mode::Audit {
                    reported.audited = Some(finding.severity);
                    reported.finding.severity = finding.severity.min(Severity::Warn);
                }
                findings.push(reported);
            }
            if config.mode == Mode::Enforce {
                earlier.findings.extend(decision.findings.iter().cloned());
                for action in &decision.actions {
                    if !earlier.actions.contains(action) {
                        plan.add(action, config, sources);
                        earlier.actions.push(action.clone());
                        actions.push(Attributed {
                            policy: config.name.clone(),
                            action: action.clone(),
                        });
                    }
                }
            }
            let policy = policy.as_ref().ok();
            runs.push(Run {
                name: config.name.clone(),
                sha256: policy.map(|policy| policy.digest.clone()),
                mode: config.mode,
                micros: started.elapsed().as_micros() as u64,
                compiled: policy.is_some_and(|policy| policy.compiled),
                decision,
                trace,
            });
        }
        let outcome = Outcome::merge(input, findings, actions);
        Judgement { plan: (outcome.verdict != Verdict::Reject).then_some(plan), outcome, runs }
    }
}

fn failure(config: &PolicyConfig, code: &str, message: String) -> Finding {
    let severity =
        if config.on_error == OnError::Reject { Severity::Reject } else { Severity::Warn };
    let mut finding = Finding::new(severity, code, message)
        .fix("the site's admin must mend the policy or its table in the configuration")
        .node_fault();
    grants::tidy(&mut finding);
    finding
}

impl Plan {
    fn add(&mut self, action: &Action, config: &PolicyConfig, sources: Sources) {
        match action {
            Action::UseDriver { set } => self.driver = Some(set.clone()),
            Action::Mount { source, destination } => {
                // Should a link have been moved since the check, the path as written makes apply fail.
                let source = grants::mount_source(source, &config.grants, sources)
                    .unwrap_or_else(|_| source.into());
                self.mounts.push(GrantedMount { source, destination: ImagePath::new(destination) });
            }
            Action::LibraryPath { path, position } => {
                self.library_paths.push((ImagePath::new(path), *position))
            }
            _ => {}
        }
    }
}
