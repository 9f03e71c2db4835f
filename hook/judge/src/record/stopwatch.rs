//! Times the steps of a start.

use std::collections::BTreeMap;
use std::time::Instant;

#[derive(Debug, Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Step {
    Setup,
    Probe,
    Inspect,
    /// Waiting for the policies, which load beside the two steps before.
    Load,
    Policies,
    Apply,
}

pub struct Stopwatch {
    last: Instant,
    laps: Vec<(Step, u64)>,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { last: Instant::now(), laps: Vec::new() }
    }

    pub fn lap(&mut self, step: Step) {
        let now = Instant::now();
        self.laps.push((step, (now - std::mem::replace(&mut self.last, now)).as_micros() as u64));
    }

    pub fn micros(&self) -> BTreeMap<String, u64> {
        self.laps.iter().map(|(step, micros)| (step.to_string(), *micros)).collect()
    }
}
