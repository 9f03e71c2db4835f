//! A policy that is ready to be called: its module, and its settings as it takes them.

use super::decision_cache::CachedDecision;
use super::sandbox::{self, Answers, State, Trace};
use super::{Bundled, Code, Facts, Sandbox, Settings, get_or_try};
use crate::config::{Origin, PolicyConfig};
use crate::error::{Context, Result};
use cudagate_formats::{ImagePath, decision};
use cudagate_sdk::Decision;
use cudagate_system::trust;
use serde_json::Value;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

#[derive(Clone)]
pub struct Policy {
    pub digest: String,
    pub settings: Settings,
    pub(super) sandbox: Sandbox,
    module: Module,
}

#[derive(Clone)]
enum Module {
    Site(Code),
    Bundled(Code),
    /// It is loaded when the cache lacks a decision.
    OnDemand(&'static Bundled, Arc<OnceLock<Code>>),
}

/// What came of asking a policy for a decision.
pub struct Call {
    pub decision: Result<Decision>,
    pub trace: Trace,
    pub is_cached: bool,
}

impl Policy {
    /// Loads a configured policy, from a file that root can trust.
    pub fn load(sandbox: &Sandbox, config: &PolicyConfig) -> Result<Self> {
        if let Origin::File { path, .. } = &config.origin {
            trust::check_if_root(path)?;
        }
        Self::open(sandbox, &config.origin)?.configure_through_cache(&config.settings)
    }

    /// A bundled policy whose decisions are cached. A site's policy gains nothing from that, since
    /// it is shown the pod's name.
    pub fn cached(
        sandbox: &Sandbox,
        bundled: &'static Bundled,
        config: &PolicyConfig,
    ) -> Result<Self> {
        Self::new(sandbox, bundled.digest.into(), Module::OnDemand(bundled, Arc::default()))
            .configure_through_cache(&config.settings)
    }

    /// Loads a module, with empty settings.
    pub fn open(sandbox: &Sandbox, origin: &Origin) -> Result<Self> {
        let (wasm, digest) = origin.read()?;
        let code = sandbox.code(&wasm, &digest).with_context(|| origin.to_string())?;
        let module = match origin {
            Origin::Bundled(_) => Module::Bundled(code),
            Origin::File { .. } => Module::Site(code),
        };
        Ok(Self::new(sandbox, digest, module))
    }

    fn new(sandbox: &Sandbox, digest: String, module: Module) -> Self {
        Self { digest, settings: Settings::default(), sandbox: sandbox.clone(), module }
    }

    fn code(&self) -> Result<&Code> {
        match &self.module {
            Module::Site(code) | Module::Bundled(code) => Ok(code),
            Module::OnDemand(bundled, code) => {
                get_or_try(code, || self.sandbox.code(bundled.wasm, bundled.digest))
            }
        }
    }

    /// Whether this process had to compile it.
    pub fn was_compiled(&self) -> bool {
        match &self.module {
            Module::Site(code) | Module::Bundled(code) => code.is_new,
            Module::OnDemand(_, code) => code.get().is_some_and(|code| code.is_new),
        }
    }

    /// `None` if the module lacks the export or wrote nothing.
    pub(super) fn optional<T: serde::de::DeserializeOwned>(
        &self,
        export: &str,
    ) -> Result<Option<T>> {
        let module = &self.code()?.module;
        if module.module().get_export(export).is_none() {
            return Ok(None);
        }
        let state = State::with_settings(&self.settings.json);
        let (output, _) = sandbox::call(module, export, state, self.sandbox.fuel);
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

    pub fn decide(&self, input: Facts, answers: Rc<dyn Answers>, readable: &[ImagePath]) -> Call {
        // Annotations name the pod, and would make each start's input a new one.
        let input = match self.module {
            Module::Site(_) => input,
            _ => input.with_annotations(&self.settings.wants.annotations),
        };
        let Module::OnDemand(..) = self.module else { return self.call(input, answers, readable) };
        let cached = CachedDecision::new(self, &input, readable);
        if let Some((decision, trace)) = cached.load(&*answers) {
            return Call { decision: Ok(decision), trace, is_cached: true };
        }
        let call = self.call(input, answers, readable);
        call.decision.iter().for_each(|decision| cached.store(decision, &call.trace));
        call
    }

    fn call(&self, input: Facts, answers: Rc<dyn Answers>, readable: &[ImagePath]) -> Call {
        let state =
            State::with_settings(&self.settings.json).with_input(input, answers, readable.to_vec());
        let (output, trace) = match self.code() {
            Ok(code) => sandbox::call(&code.module, sandbox::DECIDE, state, self.sandbox.fuel),
            Err(error) => (Err(error), Trace::default()),
        };
        let decision = output.and_then(|output| Ok(decision::parse(&output)?));
        Call { decision, trace, is_cached: false }
    }
}
