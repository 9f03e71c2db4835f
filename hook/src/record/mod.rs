//! The decision log: one line of JSON for each start of a GPU container.

mod file;
pub mod metrics;
pub mod replay;

pub use file::{append, read};

use crate::config::{Config, Mode};
use crate::container::Names;
use crate::host::Node;
use crate::plan::{Outcome, Run, Verdict};
use cudagate_sdk::Input;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Instant;

const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub time: jiff::Timestamp,
    /// The version of cudagate that wrote it.
    pub cudagate: String,
    pub hostname: String,
    pub container: Names,
    /// UUIDs.
    pub gpus: Vec<String>,
    /// Under `audit`, the outcome is what would have been done.
    pub mode: Mode,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// A malfunction. It stopped the container if `mode` is `enforce`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The time that each step took.
    pub micros: BTreeMap<String, u64>,
    pub policies: Vec<Run>,
    pub input: Input,
}

impl Record {
    pub fn new(config: &Config, node: &Node, container: Names, input: Input) -> Self {
        Self {
            format: FORMAT,
            time: jiff::Timestamp::now(),
            cudagate: env!("CARGO_PKG_VERSION").into(),
            hostname: node.hostname.clone(),
            container,
            gpus: input.gpus().map(|gpu| gpu.uuid.clone()).collect(),
            mode: config.mode,
            // Until the policies have spoken, nothing may start.
            outcome: Outcome { verdict: Verdict::Reject, ..Outcome::default() },
            error: None,
            micros: BTreeMap::new(),
            policies: Vec::new(),
            input,
        }
    }

    /// The image's name, or failing that something else to know it by.
    pub fn image(&self) -> String {
        let unnamed = || {
            format!(
                "(unnamed: {})",
                self.input.container.program.as_deref().unwrap_or("no program")
            )
        };
        crate::text::printable(&self.container.image.clone().unwrap_or_else(unnamed)).into_owned()
    }

    /// The verdict, or `error`.
    pub fn result(&self) -> String {
        if self.error.is_some() { "error".into() } else { self.outcome.verdict.to_string() }
    }
}

/// Times the steps of a start.
pub struct Stopwatch {
    last: Instant,
    laps: BTreeMap<String, u64>,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { last: Instant::now(), laps: BTreeMap::new() }
    }

    pub fn lap(&mut self, step: &str) {
        let now = Instant::now();
        self.laps.insert(
            step.to_owned(),
            (now - std::mem::replace(&mut self.last, now)).as_micros() as u64,
        );
    }

    pub fn laps(self) -> BTreeMap<String, u64> {
        self.laps
    }
}
