//! Chooses the driver set for a container, or refuses an image that no set can run.
//!
//! The version needed is the higher of what the image declares and what its code is shown to
//! need. The first set that provides it is taken: the image's own compat, which NVIDIA's toolkit
//! would use too, then the host's, then the site's.

mod declared;
mod needs;
mod report;
mod symbols;

use cudagate_sdk::cuda::{Workload, compat, workloads};
use cudagate_sdk::{Action, Decision, DriverSet, Finding, Input, Severity, Source, require};
use declared::Declared;
use needs::Shortfall;
use std::cmp::Reverse;

#[derive(Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Settings {
    /// Refuse whenever no set provides the declared CUDA version, even if the code would run.
    strict_declarations: bool,
    /// What NVIDIA_DISABLE_REQUIRE in a container's environment lifts.
    disable_require_lifts: Lifts,
}

#[derive(Default, Clone, Copy, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Lifts {
    Nothing,
    #[default]
    Declarations,
    Everything,
}

/// How the container would fare with one set.
struct Assessment<'a> {
    set: &'a DriverSet,
    declared: Declared,
    /// Each workload that the set falls short for.
    short: Vec<(&'a Workload<'a>, Vec<Shortfall>)>,
    /// Whether nothing that the entry point would run can run.
    blocked: bool,
}

impl<'a> Assessment<'a> {
    fn new(
        input: &Input,
        settings: &Settings,
        work: &'a [Workload<'a>],
        set: &'a DriverSet,
    ) -> Self {
        let short: Vec<_> = work
            .iter()
            .map(|workload| (workload, needs::shortfalls(input, workload, set)))
            .filter(|(_, shortfalls)| !shortfalls.is_empty())
            .collect();
        let entries = work.iter().filter(|workload| workload.entry).count();
        let mut assessment = Self { set, declared: Declared::Met, short, blocked: false };
        // With no GPU, as under `NVIDIA_VISIBLE_DEVICES=none`, no driver would run the code.
        let has_gpu = input.gpus().next().is_some();
        assessment.blocked = has_gpu && entries > 0 && assessment.stopped_entries() == entries;
        let shown_to_run = assessment.short.iter().all(|(workload, _)| !workload.entry)
            && needs::has_code_for_every_gpu(input, work);
        assessment.declared =
            declared::judge(input, set, shown_to_run, settings.strict_declarations);
        assessment
    }

    fn stopped_entries(&self) -> usize {
        let stopped =
            |shortfalls: &[Shortfall]| shortfalls.iter().any(|shortfall| shortfall.proven);
        self.short.iter().filter(|(workload, all)| workload.entry && stopped(all)).count()
    }

    /// Lower is better.
    fn rank(&self, declarations_lifted: bool) -> impl Ord + use<> {
        let refused = self.blocked || (self.declared.refuses() && !declarations_lifted);
        let shortfalls: usize = self.short.iter().map(|(_, all)| all.len()).sum();
        (refused, self.stopped_entries(), !matches!(self.declared, Declared::Met), shortfalls)
    }
}

fn decide(input: &Input, settings: &Settings) -> Decision {
    // A node without a driver is for `node-health` to report.
    if input.host.driver.is_none() || input.host_set().is_none() {
        return Decision::allow();
    }
    let pinned = input.chosen_set();
    if let Some((set, why)) = pinned.and_then(|set| Some((set, obstacle(input, set)?))) {
        return Finding::reject("pinned-set-unusable", format!("{set} is pinned, but {why}"))
            .fix("pin a set that suits this node, or remove the pin")
            .node_fault()
            .into();
    }
    let lifted = lifted(input, settings);
    let work = workloads(&input.image);
    let candidates = pinned.map_or_else(|| candidates(input), |set| vec![set]);
    let best = candidates
        .into_iter()
        .map(|set| Assessment::new(input, settings, &work, set))
        .min_by_key(|assessment| assessment.rank(lifted != Lifts::Nothing))
        .expect("the host's set is always a candidate");

    let mut decision = Decision::allow();
    // Also on a refusal, which a waiver may let pass.
    decision.act(Action::use_driver(best.set));
    decision.findings.extend(report::shortfalls(input, &best));
    decision.findings.extend(symbols::nvml_findings(input, &work));
    decision.findings.extend(report::declaration(input, &best, lifted != Lifts::Nothing));
    if lifted == Lifts::Everything {
        for finding in &mut decision.findings {
            finding.severity = finding.severity.min(Severity::Warn);
        }
    }
    decision.findings.extend(symbols::stream_operations(input));
    decision.findings.extend(report::unknowns(input, &work));
    decision.findings.extend(report::choice(input, best.set, pinned.is_some()));
    decision
}

fn obstacle(input: &Input, set: &DriverSet) -> Option<String> {
    compat::obstacle(set, &input.host, input.gpus())
}

/// The usable sets, in order of preference. Within a source the newest comes first, since it also
/// meets needs that could not be read.
fn candidates(input: &Input) -> Vec<&DriverSet> {
    let mut sets: Vec<_> =
        input.driver_sets.iter().filter(|set| obstacle(input, set).is_none()).collect();
    sets.sort_by_key(|set| {
        let place = match set.id.source {
            // A whole driver package got into the image by mistake, not as compat.
            Source::Image if !set.has_nvml => 0,
            Source::Host => 1,
            Source::Site => 2,
            _ => 3,
        };
        (place, Reverse(&set.version))
    });
    sets
}

fn lifted(input: &Input, settings: &Settings) -> Lifts {
    let asked = input.env("NVIDIA_DISABLE_REQUIRE").is_some_and(require::is_true);
    match settings.disable_require_lifts {
        lifts @ (Lifts::Declarations | Lifts::Everything) if asked => lifts,
        _ if input.container.site_disables_require => Lifts::Declarations,
        _ => Lifts::Nothing,
    }
}

cudagate_sdk::policy!(decide, role = "driver", grants = "driver");
