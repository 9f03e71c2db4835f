//! A policy that is ready to be called: its module, and its settings as it takes them.

use super::sandbox::{self, Answers, State, Trace};
use super::{Engine, Facts, parse_decision};
use crate::config::{Document, Origin, PolicyConfig};
use crate::trust;
use anyhow::{Context, Result};
use cudagate_sdk::Decision;
use cudagate_sdk::guest::BadSettings;
use serde_json::Value;
use std::rc::Rc;
use std::sync::Arc;
use wasmtime::InstancePre;

#[derive(Clone)]
pub struct Policy {
    pub digest: String,
    /// Whether it was compiled just now, and not taken from the cache.
    pub compiled: bool,
    module: InstancePre<State>,
    settings: Arc<str>,
}

impl Policy {
    /// Loads a configured policy, from a file that root can trust.
    pub fn load(engine: &Engine, config: &PolicyConfig) -> Result<Self> {
        if let Origin::File { path, .. } = &config.origin {
            trust::check_if_root(path)?;
        }
        let policy = Self::open(engine, &config.origin)?;
        if config.settings.is_empty() { Ok(policy) } else { policy.configure(&config.settings) }
    }

    /// Loads a module, with empty settings.
    pub fn open(engine: &Engine, origin: &Origin) -> Result<Self> {
        let (wasm, digest) = origin.read()?;
        let (module, compiled) =
            engine.prepare(&wasm, &digest).with_context(|| origin.to_string())?;
        Ok(Self { digest, compiled, module, settings: "{}".into() })
    }

    /// `None` if the module lacks the export or wrote nothing.
    fn optional<T: serde::de::DeserializeOwned>(&self, export: &str) -> Result<Option<T>> {
        if self.module.module().get_export(export).is_none() {
            return Ok(None);
        }
        let output =
            sandbox::call(&self.module, export, State::with_settings(self.settings.clone())).0;
        let output = output.with_context(|| format!("{export} failed"))?;
        (!output.is_empty())
            .then(|| {
                serde_json::from_slice(&output).with_context(|| format!("{export} wrote bad JSON"))
            })
            .transpose()
    }

    pub fn schema(&self) -> Result<Option<Value>> {
        self.optional("cudagate_schema")
    }

    /// Checks settings against the module's schema, and then has the module check them.
    pub fn configure(self, settings: &Document) -> Result<Self> {
        let json = settings.shape(&self.schema()?.unwrap_or_default())?;
        let policy = Self { settings: json.to_string().into(), ..self };
        match policy.optional::<BadSettings>("cudagate_validate")? {
            Some(bad) => Err(settings.locate(&bad)),
            None => Ok(policy),
        }
    }

    pub fn decide(
        &self,
        input: Facts,
        answers: Rc<dyn Answers>,
        config: &PolicyConfig,
    ) -> (Result<Decision>, Trace) {
        let state = State::with_settings(self.settings.clone()).with_input(
            input,
            answers,
            config.grants.read.clone(),
        );
        let (output, trace) = sandbox::call(&self.module, sandbox::DECIDE, state);
        (output.and_then(|output| parse_decision(&output)), trace)
    }
}
