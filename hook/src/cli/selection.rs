//! The options with which `log` and `replay` choose records.

use super::output;
use anyhow::Result;
use cudagate_judge::config::Config;
use cudagate_judge::plan::Verdict;
use cudagate_judge::record::{self, Record};
use cudagate_sdk::Pattern;
use jiff::Timestamp;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Selection {
    /// A log other than the configured one; its rotated files are read too
    #[arg(long, value_name = "FILE")]
    file: Vec<PathBuf>,
    /// Only images whose name has this text, or matches this pattern with *
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    /// Only starts with a finding of this code
    #[arg(long)]
    code: Option<String>,
    /// Only starts with this verdict
    #[arg(long, ignore_case = true)]
    verdict: Option<Verdict>,
    /// Only starts since a date or a time in UTC, or within a span such as 30d or 2h
    #[arg(long, value_name = "WHEN", value_parser = since)]
    pub since: Option<Timestamp>,
}

fn since(text: &str) -> Result<Timestamp, &'static str> {
    let utc = jiff::tz::TimeZone::UTC;
    let date = || {
        Some(text.parse::<jiff::civil::DateTime>().ok()?.to_zoned(utc.clone()).ok()?.timestamp())
    };
    let span = || {
        Some(
            Timestamp::now()
                .to_zoned(utc.clone())
                .checked_sub(text.parse::<jiff::Span>().ok()?)
                .ok()?
                .timestamp(),
        )
    };
    text.parse()
        .ok()
        .or_else(date)
        .or_else(span)
        .ok_or("expected a date such as 2026-11-30, or a span such as 30d or 2h")
}

impl Selection {
    fn takes(&self, record: &Record) -> bool {
        let names = |name: &String| {
            if name.contains('*') {
                Pattern::new(name).matches(&record.image())
            } else {
                record.image().contains(name)
            }
        };
        self.image.as_ref().is_none_or(names)
            && self.code.as_ref().is_none_or(|code| {
                record
                    .outcome
                    .findings
                    .iter()
                    .any(|found| found.finding.code.eq_ignore_ascii_case(code))
            })
            && self.verdict.is_none_or(|verdict| verdict == record.outcome.verdict)
            && self.since.is_none_or(|since| record.time >= since)
    }

    pub fn visit(
        &self,
        config: &Config,
        mut visit: impl FnMut(Record, &str) -> Result<()>,
    ) -> Result<()> {
        let configured = &config.log.path;
        let never_written = configured.try_exists().is_ok_and(|exists| !exists)
            && record::rotated(configured).is_empty();
        let paths = if self.file.is_empty() && !never_written {
            std::slice::from_ref(configured)
        } else {
            &self.file
        };
        for path in paths {
            let mut has_records = false;
            let skipped = record::read(path, |record, line| {
                has_records = true;
                if self.takes(&record) { visit(record, line) } else { Ok(()) }
            })?;
            if let Some(first) = skipped.first() {
                anyhow::ensure!(
                    has_records,
                    "{} holds no record that can be read; unpack it if it is compressed. {first}",
                    path.display()
                );
                output::remark(&format!(
                    "skipped {}; the first is {first}",
                    output::count(skipped.len(), "line")
                ));
            }
        }
        Ok(())
    }
}
