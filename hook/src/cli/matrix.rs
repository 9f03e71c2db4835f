//! Several images against several hosts.

use super::output::{self, BAD, BOLD, DIM, PLAIN, Table, verdict_style};
use super::{Exit, report};
use crate::target::{Overrides, Target};
use anyhow::Result;
use cudagate_judge::fleet::{Group, LowestDriver};
use cudagate_judge::plan::{Outcome, PolicySet, Verdict};
use cudagate_judge::{Site, decide, fleet};
use serde::Serialize;
use std::collections::BTreeSet;
use std::collections::btree_map::{BTreeMap, Entry};

pub struct Fleet<'a> {
    pub site: &'a Site,
    pub policies: &'a PolicySet,
    pub choosers: &'a PolicySet,
    pub hosts: &'a [Group],
}

#[derive(Serialize)]
struct Matrix<'a> {
    hosts: Vec<Column<'a>>,
    images: Vec<Row>,
}

#[derive(Serialize)]
struct Column<'a> {
    names: &'a [String],
    description: String,
}

#[derive(Default, Serialize)]
struct Row {
    image: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    lowest_driver: Option<LowestDriver>,
    /// One for each of `hosts`.
    results: Vec<Outcome>,
}

impl Fleet<'_> {
    pub fn run(&self, targets: &[Target], overrides: &Overrides, json: bool) -> Result<Exit> {
        let hosts = self
            .hosts
            .iter()
            .map(|group| Column { names: &group.names, description: group.node.summary() });
        let matrix = Matrix {
            hosts: hosts.collect(),
            images: targets.iter().map(|target| self.row(target, overrides)).collect(),
        };
        if json { output::print_json(&matrix) } else { matrix.print() }?;
        let refused = matrix
            .images
            .iter()
            .flat_map(|row| &row.results)
            .any(|outcome| outcome.verdict == Verdict::Reject);
        Ok(if matrix.images.iter().any(|row| row.error.is_some()) {
            Exit::Malfunction
        } else {
            Exit::unless(refused)
        })
    }

    fn row(&self, target: &Target, overrides: &Overrides) -> Row {
        let row = || Row { image: target.name(), ..Row::default() };
        self.judge(target, overrides, row())
            .unwrap_or_else(|error| Row { error: Some(format!("{error:#}")), ..row() })
    }

    fn judge(&self, target: &Target, overrides: &Overrides, mut row: Row) -> Result<Row> {
        let (mut by_cpu, mut kinds) = (BTreeMap::new(), BTreeSet::new());
        for Group { node, .. } in self.hosts {
            let platform = node.platform()?;
            let opened = match by_cpu.entry(platform.name) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    let opened = target.open(self.site, platform, overrides)?;
                    if let Some(doubt) = opened.missing_program() {
                        output::remark(&format!("{}: {doubt}", row.image));
                    }
                    place.insert(opened)
                }
            };
            row.results.push(decide(self.policies, &opened.subject, node).judgement.outcome);
            // Whether PTX must be compiled, and so what the image needs, depends on the GPU.
            let gpus: BTreeSet<_> =
                node.host.gpus.iter().map(|gpu| (gpu.compute_capability, gpu.brand)).collect();
            if kinds.insert((platform.name, gpus)) {
                row.lowest_driver = row.lowest_driver.max(Some(fleet::lowest_driver(
                    self.choosers,
                    &opened.subject,
                    node,
                )));
            }
        }
        Ok(row)
    }
}

impl Column<'_> {
    fn label(&self) -> String {
        let first = cudagate_formats::text::shorten(&self.names[0], 20);
        if self.names.len() == 1 {
            first.into_owned()
        } else {
            format!("{first} +{}", self.names.len() - 1)
        }
    }
}

impl Matrix<'_> {
    fn print(&self) -> Result<()> {
        let mut table = Table::with_heading(["HOSTS", "COUNT", "DRIVER AND GPUS"]);
        for host in &self.hosts {
            table.row([
                (PLAIN, host.label()),
                (PLAIN, host.names.len().to_string()),
                (PLAIN, host.description.clone()),
            ]);
        }
        table.print()?;
        let mut table = Table::default();
        for row in &self.images {
            table.blank();
            let needs = row
                .lowest_driver
                .as_ref()
                .map(|driver| format!(" needs {}", report::lowest(driver)))
                .unwrap_or_default();
            table.row([(BOLD, format!("{}{needs}", row.image))]);
            row.error
                .iter()
                .for_each(|error| table.row([(PLAIN, ""), (BAD, "error"), (PLAIN, error)]));
            for (host, outcome) in self.hosts.iter().zip(&row.results) {
                let verdict =
                    (verdict_style(outcome.verdict), report::word(outcome.verdict).to_owned());
                table.row([
                    (DIM, format!("  {}", host.label())),
                    verdict,
                    (PLAIN, report::gist(outcome)),
                ]);
            }
        }
        table.print()
    }
}
