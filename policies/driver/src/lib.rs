//! Chooses the driver set for a container, or refuses an image that no set can run.
//!
//! It takes the set under which the most code that may run does run. Among equals the first is the
//! image's own compat, which NVIDIA's toolkit would use too, then the host's, then the site's.

mod declared;
mod remedy;
mod report;
mod troubles;

use cudagate_sdk::cuda::{Outlook, compat};
use cudagate_sdk::{Action, Decision, DriverSet, Finding, Input, Severity, Source, require};
use declared::Declared;
use remedy::Remedy;
use std::cmp::Reverse;

#[derive(Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Settings {
    /// Refuse whenever no set provides the declared CUDA version, even if the code would run.
    strict_declarations: bool,
    /// Also refuse a shell, a notebook or another open launch, if none of its GPU code can run.
    refuse_open_launches: bool,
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
    outlook: Outlook<'a>,
}

impl<'a> Assessment<'a> {
    fn new(input: &'a Input, settings: &Settings, set: &'a DriverSet) -> Self {
        let mut outlook = Outlook::new(input, set);
        if settings.refuse_open_launches {
            outlook = outlook.refusing_open_launches();
        }
        let declared = declared::judge(input, set, &outlook, settings.strict_declarations);
        Self { set, declared, outlook }
    }

    /// Lower is better.
    fn rank(&self, declarations_lifted: bool) -> impl Ord + use<> {
        let refused =
            self.outlook.is_refused() || (self.declared.refuses() && !declarations_lifted);
        let stopped = self.outlook.prospects.iter().filter(|prospect| prospect.is_stopped).count();
        (
            refused,
            stopped,
            self.outlook.short_of_a_driver().count(),
            !matches!(self.declared, Declared::Met),
        )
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

    let candidates = pinned.map_or_else(|| candidates(input), |set| vec![set]);
    let best = candidates
        .into_iter()
        .map(|set| Assessment::new(input, settings, set))
        .min_by_key(|assessment| assessment.rank(lifted != Lifts::Nothing))
        .expect("the host's set is always a candidate");

    let mut decision = Decision::allow();
    // Also on a refusal, which a waiver may let pass.
    decision.act(Action::use_driver(best.set));
    let remedy = Remedy::new(input, settings, &best, lifted != Lifts::Nothing);
    decision.findings.extend(troubles::findings(input, &best, &remedy));
    decision.findings.extend(report::declaration(input, &best, &remedy, lifted != Lifts::Nothing));
    if lifted == Lifts::Everything {
        for finding in &mut decision.findings {
            finding.severity = finding.severity.min(Severity::Warn);
        }
    }
    decision.findings.extend(report::lost_gpus(input));
    decision.findings.extend(troubles::stream_operations(input));
    decision.findings.extend(report::unknowns(input));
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
