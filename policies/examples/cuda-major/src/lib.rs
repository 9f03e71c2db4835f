//! Keeps a partition to one major version of CUDA, going by the code and not by the base image.

use cudagate_sdk::cuda::workloads;
use cudagate_sdk::{Decision, Finding, Input, Severity};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// The major version that this partition is for.
    major: u32,
}

fn decide(input: &Input, Settings { major }: &Settings) -> Decision {
    let others = workloads(&input.image).into_iter().filter_map(|workload| {
        let (found, evidence) = workload.runtime().filter(|(found, _)| found != major)?;
        // Under a shell, it is not certain that this code will run at all.
        let severity = if workload.entry { Severity::Reject } else { Severity::Warn };
        let message =
            format!("{} {evidence}, and this partition is for CUDA {major}", workload.name);
        Some(
            Finding::new(severity, "other-cuda-major", message)
                .fix(format!("use the CUDA {found} partition")),
        )
    });
    others.collect()
}

cudagate_sdk::policy!(decide);
