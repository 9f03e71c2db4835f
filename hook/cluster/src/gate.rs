//! The two things that are ever changed in a pod: a scheduling gate, and its node affinity.

use crate::kube_api::status_of;
use crate::node_info::CLASS;
use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Pod};
use kube::ResourceExt;
use kube::api::{Api, Patch};
use serde_json::{Value, json};
use std::time::Duration;

const GATE: &str = "cudagate/image";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
/// The pods that may have a gate.
pub const UNSCHEDULED: &str = "status.phase=Pending,spec.nodeName=";

pub fn is_gated(pod: &Pod) -> bool {
    pod.spec.iter().flat_map(|spec| &spec.scheduling_gates).flatten().any(|gate| gate.name == GATE)
}

/// How long it is until the pod is `deadline` old.
pub fn time_left(pod: &Pod, deadline: Duration) -> Duration {
    let age = pod.creation_timestamp().map(|made| jiff::Timestamp::now().duration_since(made.0));
    deadline.saturating_sub(age.and_then(|age| age.try_into().ok()).unwrap_or_default())
}

fn required(pod: &Pod) -> Option<&NodeSelector> {
    let affinity = pod.spec.as_ref()?.affinity.as_ref()?.node_affinity.as_ref()?;
    affinity.required_during_scheduling_ignored_during_execution.as_ref()
}

pub fn has_exclusions(pod: &Pod) -> bool {
    let terms = required(pod).into_iter().flat_map(|selector| &selector.node_selector_terms);
    terms.flat_map(|term| &term.match_expressions).flatten().any(|known| known.key == CLASS)
}

/// The pod's own terms are alternatives, so each gets the exclusion. One with nothing in it matches
/// no node, and must stay so.
fn excluding(pod: &Pod, classes: &[String]) -> NodeSelector {
    let not_in = NodeSelectorRequirement {
        key: CLASS.into(),
        operator: "NotIn".into(),
        values: Some(classes.to_vec()),
    };
    let Some(mut selector) = required(pod).cloned() else {
        let term = NodeSelectorTerm { match_expressions: Some(vec![not_in]), match_fields: None };
        return NodeSelector { node_selector_terms: vec![term] };
    };
    for term in &mut selector.node_selector_terms {
        if term.match_expressions.iter().chain(&term.match_fields).any(|list| !list.is_empty()) {
            term.match_expressions.get_or_insert_default().push(not_in.clone());
        }
    }
    selector
}

/// These two are JSON patches for the webhook. They touch nothing else, since the pod may have
/// fields from a later Kubernetes.
pub fn add_gate(pod: &Pod) -> Value {
    match pod.spec.as_ref().and_then(|spec| spec.scheduling_gates.as_ref()) {
        Some(_) => {
            json!([{ "op": "add", "path": "/spec/schedulingGates/-", "value": { "name": GATE } }])
        }
        None => {
            json!([{ "op": "add", "path": "/spec/schedulingGates", "value": [{ "name": GATE }] }])
        }
    }
}

pub fn add_exclusions(pod: &Pod, classes: &[String]) -> Value {
    let selector = excluding(pod, classes);
    let (path, value) = match pod.spec.as_ref().and_then(|spec| spec.affinity.as_ref()) {
        None => (String::new(), json!({ "nodeAffinity": { REQUIRED: selector } })),
        Some(affinity) if affinity.node_affinity.is_none() => {
            ("/nodeAffinity".into(), json!({ REQUIRED: selector }))
        }
        Some(_) => (format!("/nodeAffinity/{REQUIRED}"), json!(selector)),
    };
    json!([{ "op": "add", "path": format!("/spec/affinity{path}"), "value": value }])
}

/// Opens the gate, and in the same step keeps the pod off these classes. It tries until that is
/// done, or the pod or its gate is gone. Returns whether it was this call that opened it.
pub async fn open(client: &kube::Client, pod: &Pod, mut classes: &[String]) -> bool {
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    let (name, mut latest) = (pod.name_any(), Some(pod.clone()));
    while let Some(now) = latest.take().filter(|now| now.uid() == pod.uid() && is_gated(now)) {
        let mut patch = json!({
            "metadata": { "resourceVersion": now.resource_version() },
            "spec": { "schedulingGates": [{ "name": GATE, "$patch": "delete" }] },
        });
        if !classes.is_empty() {
            patch["spec"]["affinity"] =
                json!({ "nodeAffinity": { REQUIRED: excluding(&now, classes) } });
        }
        let Err(error) = pods.patch(&name, &Default::default(), &Patch::Strategic(patch)).await
        else {
            return true;
        };
        if !matches!(status_of(&error), Some(404 | 409)) {
            tracing::warn!("cannot open the gate of pod {name}: {error}");
            // Another admission rule may forbid the affinity. The gate must open all the same.
            if matches!(status_of(&error), Some(400 | 403 | 422)) {
                classes = &[];
            }
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
        latest = pods.get_opt(&name).await.unwrap_or(Some(now));
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_a_pods_own_terms_is_narrowed() {
        let zone = json!({ "key": "zone", "operator": "Exists" });
        let terms = json!([{ "matchExpressions": [zone] }, {}]);
        let spec = json!({ "containers": [], "affinity": { "nodeAffinity": { REQUIRED: { "nodeSelectorTerms": terms } } } });
        let pod: Pod = serde_json::from_value(json!({ "spec": spec })).unwrap();
        let not_in = json!({ "key": CLASS, "operator": "NotIn", "values": ["a"] });
        let expected = json!([{ "matchExpressions": [zone, not_in] }, {}]);
        assert_eq!(add_exclusions(&pod, &["a".into()])[0]["value"]["nodeSelectorTerms"], expected);
    }
}
