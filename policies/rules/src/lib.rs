//! Ordered rules and waivers from the configuration, for sites that write no code.

mod condition;
mod range;
mod rule;
mod waiver;

use cudagate_sdk::{Decision, Input};

#[derive(Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// Every rule that matches acts, in order, until one says `stop`.
    rule: Vec<rule::Rule>,
    /// Each lets one finding pass for some images, until a date.
    waiver: Vec<waiver::Waiver>,
}

fn decide(input: &Input, settings: &Settings) -> Decision {
    let mut decision = Decision::allow();
    for rule in settings.rule.iter().filter(|rule| rule.matches(input)) {
        rule.act(input, &mut decision);
        if rule.stop {
            break;
        }
    }
    for waiver in &settings.waiver {
        waiver.act(input, &mut decision);
    }
    decision
}

cudagate_sdk::policy!(decide);
