//! Counts over the log, as a summary or in Prometheus's text format.

use super::{Ending, Record};
use crate::config::Mode;
use cudagate_sdk::Severity;
use std::collections::BTreeMap;
use std::fmt::Write;

/// Image names come from users, and each distinct label value costs the monitoring system.
const MAX_IMAGES: usize = 200;

#[derive(Default)]
pub struct Tally {
    /// By image and result.
    pub starts: BTreeMap<String, BTreeMap<Ending, u64>>,
    /// By severity, code and policy.
    pub findings: BTreeMap<(Severity, String, String), u64>,
    results: BTreeMap<(Mode, Ending), u64>,
    drivers: BTreeMap<(String, String), u64>,
    /// Count and total microseconds.
    steps: BTreeMap<String, (u64, u64)>,
    last: Option<jiff::Timestamp>,
}

impl Tally {
    pub fn add(&mut self, record: &Record) {
        *self.starts.entry(record.image()).or_default().entry(record.ending()).or_default() += 1;
        *self.results.entry((record.mode, record.ending())).or_default() += 1;
        for reported in &record.outcome.findings {
            let severity = reported.audited.unwrap_or(reported.finding.severity);
            *self
                .findings
                .entry((severity, reported.finding.code.clone(), reported.policy.clone()))
                .or_default() += 1;
        }
        if let Some(driver) = &record.outcome.driver {
            *self
                .drivers
                .entry((driver.source.to_string(), driver.version.to_string()))
                .or_default() += 1;
        }
        for (step, micros) in &record.micros {
            let (count, total) = self.steps.entry(step.clone()).or_default();
            (*count, *total) = (*count + 1, total.saturating_add(*micros));
        }
        self.last = self.last.max(Some(record.time));
    }

    /// Everything is a gauge, because rotation takes old records away.
    pub fn prometheus(&self) -> String {
        let mut text = String::new();
        let mut family = |name: &str, help: &str, samples: Vec<(Vec<(&str, String)>, f64)>| {
            _ = write!(text, "# HELP cudagate_{name} {help}\n# TYPE cudagate_{name} gauge\n");
            for (labels, value) in samples {
                let escape = |value: &str| {
                    crate::text::printable(value).replace('\\', "\\\\").replace('"', "\\\"")
                };
                let labels: Vec<_> = labels
                    .iter()
                    .map(|(name, value)| format!("{name}=\"{}\"", escape(value)))
                    .collect();
                let labels = if labels.is_empty() {
                    String::new()
                } else {
                    format!("{{{}}}", labels.join(","))
                };
                _ = writeln!(text, "cudagate_{name}{labels} {value}");
            }
        };
        let results = self.results.iter().map(|((mode, result), count)| {
            (vec![("mode", mode.to_string()), ("result", result.to_string())], *count as f64)
        });
        family("starts", "GPU container starts in the log.", results.collect());

        let mut images: Vec<_> = self.starts.iter().collect();
        images.sort_by_key(|(_, results)| std::cmp::Reverse(results.values().sum::<u64>()));
        let by_image = images.into_iter().take(MAX_IMAGES).flat_map(|(image, results)| {
            results.iter().map(move |(result, count)| {
                (vec![("image", image.clone()), ("result", result.to_string())], *count as f64)
            })
        });
        family("image_starts", "Starts of the most used images.", by_image.collect());

        let findings = self.findings.iter().map(|((severity, code, policy), count)| {
            (
                vec![
                    ("policy", policy.clone()),
                    ("code", code.clone()),
                    ("severity", severity.to_string()),
                ],
                *count as f64,
            )
        });
        family("findings", "Findings in the log.", findings.collect());
        let drivers = self.drivers.iter().map(|((source, version), count)| {
            (vec![("source", source.clone()), ("version", version.clone())], *count as f64)
        });
        family("driver_choices", "Starts by the libcuda that was chosen.", drivers.collect());
        let steps = self.steps.iter().map(|(step, (count, total))| {
            (vec![("step", step.clone())], (total / count) as f64 / 1e6)
        });
        family("step_mean_seconds", "Mean time of each step of the hook.", steps.collect());
        let last = self.last.iter().map(|time| (Vec::new(), time.as_second() as f64));
        family("last_start_timestamp_seconds", "Time of the newest record.", last.collect());
        text
    }
}
