//! What the policies wanted and the way that cudagate is installed cannot give.

use cudagate_judge::Container;
use cudagate_judge::plan::Reported;
use cudagate_judge::plan::{OwnCode, SELF};
use cudagate_judge::record::Record;
use cudagate_sdk::Source;

pub fn add(record: &mut Record, container: &Container, toolkit_follows: bool) {
    let unset = record
        .outcome
        .variables()
        .filter(|(_, name, value)| container.process.env.get(name) != Some(value));
    let mut findings: Vec<_> = unset
        .map(|(policy, name, _)| {
            OwnCode::VariableNotSet
                .warn(format!("policy {policy} sets {name}, which a hook alone cannot do"))
                .fix(
                    "start containers through cudagate-runtime, or install podman's precreate hook",
                )
        })
        .collect();
    if toolkit_follows
        && record.outcome.driver.as_ref().is_some_and(|driver| driver.source != Source::Host)
    {
        let message = "NVIDIA's hook runs after cudagate's, and may put the host's libcuda ahead of the chosen one";
        findings.push(
            OwnCode::HookNotLast
                .warn(message)
                .fix("register cudagate after it, or use cudagate-runtime"),
        );
    }
    record
        .outcome
        .findings
        .extend(findings.into_iter().map(|finding| Reported::new(SELF, finding.node_fault())));
}
