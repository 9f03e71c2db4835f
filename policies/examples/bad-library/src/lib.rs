//! Blocks versions of toolkit libraries that a site knows to be bad.

use cudagate_sdk::{Decision, Finding, Input, Pattern, file_name};
use std::collections::BTreeMap;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// File names, such as `libnccl.so.2.18.*`, each with what is wrong with it.
    blocked: BTreeMap<String, String>,
}

fn decide(input: &Input, settings: &Settings) -> Decision {
    let mut decision = Decision::allow();
    for folder in &input.image.toolkit {
        for file in folder.libraries.iter().map(|library| folder.file_of(library)) {
            for (pattern, why) in &settings.blocked {
                if Pattern::new(pattern).matches(file_name(&file)) {
                    let finding = Finding::reject("bad-library", format!("{file} {why}"));
                    decision.report(finding.fix("install another version of it"));
                }
            }
        }
    }
    decision
}

cudagate_sdk::policy!(decide);
