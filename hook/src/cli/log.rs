use super::output::{self, BAD, DIM, PLAIN, Table, severity_style, verdict_style};
use super::{Exit, report};
use crate::config::{Config, ConfigFile, Mode};
use crate::plan::Verdict;
use crate::record::metrics::Tally;
use crate::record::{self, Record};
use anyhow::Result;
use cudagate_sdk::Pattern;
use jiff::Timestamp;
use std::collections::VecDeque;
use std::path::PathBuf;

/// Which records to take.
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
    since: Option<Timestamp>,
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
            && !configured.with_added_extension("1").exists();
        let paths = if self.file.is_empty() && !never_written {
            std::slice::from_ref(configured)
        } else {
            &self.file
        };
        for path in paths {
            let skipped =
                record::read(
                    path,
                    |record, line| if self.takes(&record) { visit(record, line) } else { Ok(()) },
                )?;
            if let Some(first) = skipped.first() {
                output::remark(&format!(
                    "skipped {}; the first is {first}",
                    output::count(skipped.len(), "line")
                ));
            }
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Only the newest N
    #[arg(long, short = 'n', value_name = "N", conflicts_with_all = ["summary", "metrics"])]
    last: Option<usize>,
    /// Print the records themselves, one to a line
    #[arg(long, group = "form")]
    json: bool,
    /// Count starts by image, and findings by code
    #[arg(long, group = "form")]
    summary: bool,
    /// Print counts in Prometheus's text format
    #[arg(long, group = "form")]
    metrics: bool,
}

pub fn run(config: &ConfigFile, arguments: Arguments) -> Result<Exit> {
    let config = config.load()?;
    let (mut tally, mut lines, mut rows) = (Tally::default(), VecDeque::new(), VecDeque::new());
    let most = arguments.last.unwrap_or(usize::MAX);
    arguments.selection.visit(&config, |record, line| {
        tally.add(&record);
        if arguments.json {
            lines.push_back(format!("{}\n", crate::text::printable_json(line)));
            if arguments.last.is_none() && !output::print(&lines.pop_front().unwrap_or_default())? {
                std::process::exit(0);
            }
        } else if !arguments.summary && !arguments.metrics {
            rows.push_back(row(&record));
        }
        lines.drain(..lines.len().saturating_sub(most));
        rows.drain(..rows.len().saturating_sub(most));
        Ok(())
    })?;

    if arguments.metrics {
        output::print(&tally.prometheus())?;
    } else if arguments.json {
        output::print(&lines.into_iter().collect::<String>())?;
    } else if tally.starts.is_empty() {
        output::say("No recorded start matches.")?;
    } else if arguments.summary {
        summary(&tally)?;
    } else {
        let mut table = Table::with_heading(["TIME (UTC)", "RESULT", "IMAGE"]);
        for (cells, gist) in rows {
            table.row(cells);
            if !gist.is_empty() {
                table.row([(PLAIN, ""), (PLAIN, ""), (DIM, &gist)]);
            }
        }
        table.print()?;
    }
    Ok(Exit::Success)
}

fn row(record: &Record) -> ([(anstyle::Style, String); 3], String) {
    let verdict = record.outcome.verdict;
    let (style, result) = if record.error.is_some() {
        (BAD, "error")
    } else {
        (verdict_style(verdict), report::word(verdict))
    };
    let place = record
        .container
        .pod
        .as_ref()
        .or(record.container.name.as_ref())
        .map(|name| format!(" ({name})"))
        .unwrap_or_default();
    let audit = if record.mode == Mode::Audit { ", only audited" } else { "" };
    let cells = [
        (PLAIN, record.time.strftime("%Y-%m-%d %H:%M:%S").to_string()),
        (style, result.into()),
        (PLAIN, format!("{}{place}{audit}", record.image())),
    ];
    (cells, record.error.clone().unwrap_or_else(|| report::gist(&record.outcome)))
}

fn summary(tally: &Tally) -> Result<()> {
    let mut table = Table::with_heading(["RUNS", "REPAIRED", "REFUSED", "ERRORS", "IMAGE"]);
    for (image, results) in &tally.starts {
        let counts = ["allow", "repair", "reject", "error"]
            .map(|result| results.get(result).copied().unwrap_or(0).to_string());
        table.row(counts.into_iter().chain([image.clone()]).map(|text| (PLAIN, text)));
    }
    table.blank();
    table.print()?;
    let mut table = Table::with_heading(["COUNT", "SEVERITY", "CODE", "POLICY"]);
    for ((severity, code, policy), count) in tally.findings.iter().rev() {
        table.row([
            (PLAIN, count.to_string()),
            (severity_style(*severity), severity.to_string()),
            (PLAIN, code.clone()),
            (PLAIN, policy.clone()),
        ]);
    }
    table.print()
}
