//! What happens to a GPU pod between its admission and its scheduling.

use super::Controller;
use crate::events::{self, Reason};
use crate::gate;
use crate::judging::{Answer, Workload};
use cudagate_judge::config::Mode;
use k8s_openapi::api::core::v1::Pod;
use kube::Resource;
use prometheus::{IntCounterVec, register_int_counter_vec};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

static REPORTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!(
        "cudagate_pods_total",
        "Pods by what the controller said of them.",
        &["reason"]
    )
    .expect("the name is its own")
});

/// `None` if any node may run it.
pub fn report(answer: &Answer, mode: Mode) -> Option<(Reason, String)> {
    let (reason, lead) = match (answer.is_nowhere, mode == Mode::Enforce) {
        _ if answer.refusals.is_empty() => {
            let why = cudagate_formats::text::printable(answer.errors.first()?);
            return Some((
                Reason::NotJudged,
                format!("cudagate cannot judge the image, so the pod may go to any node: {why}"),
            ));
        }
        (true, true) => (Reason::NoNode, "no node can run this pod. On nodes"),
        (true, false) => {
            (Reason::WouldFindNoNode, "only audited: no node can run this pod. On nodes")
        }
        (false, true) => (Reason::NodesExcluded, "kept off nodes"),
        (false, false) => (Reason::WouldExcludeNodes, "only audited: it would be kept off nodes"),
    };
    Some((reason, format!("{lead} {}", answer.reasons())))
}

async fn tell(controller: &Controller, pod: &Pod, report: Option<(Reason, String)>) {
    if let Some((reason, message)) = report
        && events::post(&controller.client, &pod.object_ref(&()), reason, &message, &message).await
    {
        REPORTS.with_label_values(&[reason.to_string()]).inc();
    }
}

/// Waits for the answer, and then for a node that can run the pod. `None` if no answer came in time.
async fn hold(controller: &Controller, pod: &Pod, workload: &Workload) -> Option<Arc<Answer>> {
    // Ahead of `deadline`, which would open the gate with no exclusions.
    let early = (controller.deadline / 4).min(Duration::from_secs(5));
    let end = Instant::now() + gate::time_left(pod, controller.deadline - early).max(early / 2);
    let (mut view, mut last) = (controller.answers.view.clone(), None::<Arc<Answer>>);
    let pause = Duration::from_secs(controller.options.tag_max_age);
    loop {
        view.mark_unchanged();
        let Ok(answer) = timeout_at(end, controller.answers.get(workload)).await else {
            return last;
        };
        if !answer.is_nowhere || controller.answers.mode() != Mode::Enforce || Instant::now() >= end
        {
            return Some(answer);
        }
        if last.is_none_or(|last| last.refusals != answer.refusals) {
            tell(controller, pod, report(&answer, Mode::Enforce)).await;
        }
        last = Some(answer);
        _ = timeout_at(end.min(Instant::now() + pause), view.changed()).await;
    }
}

async fn release(controller: Arc<Controller>, pod: Pod, answer: Option<Arc<Answer>>) {
    let mode = controller.answers.mode();
    let classes =
        answer.iter().filter(|_| mode == Mode::Enforce).flat_map(|answer| answer.classes());
    if gate::open(&controller.client, &pod, &Vec::from_iter(classes)).await {
        let late = || {
            Some((
                Reason::NotJudged,
                "the image was not read in time, so the pod may go to any node".into(),
            ))
        };
        tell(&controller, &pod, answer.map_or_else(late, |answer| report(&answer, mode))).await;
    }
}

pub fn task(
    controller: &Arc<Controller>,
    mut pod: Pod,
) -> Option<impl Future<Output = ()> + use<>> {
    let (controller, workload) = (controller.clone(), Workload::of(&pod, &controller.options));
    let is_reported = controller.answers.mode() == Mode::Audit || gate::has_exclusions(&pod);
    (pod.metadata.managed_fields, pod.status) = (None, None);
    (gate::is_gated(&pod) || (is_reported && workload.is_some())).then_some(async move {
        // What is spawned here outlives this task, which ends when the pod starts.
        match workload {
            Some(workload) if !gate::is_gated(&pod) => {
                tokio::spawn(async move {
                    let answer = controller.answers.get(&workload).await;
                    tell(&controller, &pod, report(&answer, controller.answers.mode())).await;
                });
            }
            Some(workload) => {
                let answer = hold(&controller, &pod, &workload).await;
                tokio::spawn(release(controller, pod, answer));
            }
            None => _ = tokio::spawn(release(controller, pod, Some(Arc::default()))),
        }
    })
}
