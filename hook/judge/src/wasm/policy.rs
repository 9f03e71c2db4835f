//! A policy that is ready to be called: its module, and its settings as it takes them.

use super::sandbox::{self, Answers, State, Trace};
use super::{Facts, Sandbox, Settings};
use crate::config::{Origin, PolicyConfig};
use crate::error::{Context, Result};
use cudagate_formats::{ImagePath, decision};
use cudagate_sdk::Decision;
use cudagate_system::trust;
use serde_json::Value;
use std::rc::Rc;
use wasmtime::InstancePre;

#[derive(Clone)]
pub struct Policy {
    pub digest: String,
    /// Whether it was compiled just now, and not taken from the cache.
    pub compiled: bool,
    pub settings: Settings,
    pub(super) module: InstancePre<State>,
    pub(super) fuel: u64,
}

impl Policy {
    /// Loads a configured policy, from a file that root can trust.
    pub fn load(sandbox: &Sandbox, config: &PolicyConfig) -> Result<Self> {
        if let Origin::File { path, .. } = &config.origin {
            trust::check_if_root(path)?;
        }
        let policy = Self::open(sandbox, &config.origin)?;
        if config.settings.is_empty() {
            Ok(policy)
        } else {
            policy.configure_through(&sandbox.cache, &config.settings)
        }
    }

    /// Loads a module, with empty settings.
    pub fn open(sandbox: &Sandbox, origin: &Origin) -> Result<Self> {
        let (wasm, digest) = origin.read()?;
        let (module, compiled) =
            sandbox.prepare(&wasm, &digest).with_context(|| origin.to_string())?;
        Ok(Self { digest, compiled, module, settings: Settings::default(), fuel: sandbox.fuel })
    }

    /// `None` if the module lacks the export or wrote nothing.
    pub(super) fn optional<T: serde::de::DeserializeOwned>(
        &self,
        export: &str,
    ) -> Result<Option<T>> {
        if self.module.module().get_export(export).is_none() {
            return Ok(None);
        }
        let output = sandbox::call(
            &self.module,
            export,
            State::with_settings(&self.settings.json),
            self.fuel,
        )
        .0;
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

    pub fn decide(
        &self,
        input: Facts,
        answers: Rc<dyn Answers>,
        readable: &[ImagePath],
    ) -> (Result<Decision>, Trace) {
        let state =
            State::with_settings(&self.settings.json).with_input(input, answers, readable.to_vec());
        let (output, trace) = sandbox::call(&self.module, sandbox::DECIDE, state, self.fuel);
        (output.and_then(|output| Ok(decision::parse(&output)?)), trace)
    }
}
