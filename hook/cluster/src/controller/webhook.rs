//! Admission. It never waits for a registry, except to be sure of a denial.

use super::{Controller, pods};
use crate::judging::Workload;
use crate::{gate, server};
use anyhow::Result;
use cudagate_judge::config::Mode;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Request, StatusCode};
use k8s_openapi::api::core::v1::Pod;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use prometheus::{HistogramVec, register_histogram_vec};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

const MAX_REVIEW: usize = 8 << 20;
/// Within the webhook's timeout in the chart.
const WAIT_TO_DENY: Duration = Duration::from_secs(3);

static ADMISSIONS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let buckets = vec![0.001, 0.002, 0.005, 0.01, 0.05, 0.5, 5.0];
    register_histogram_vec!(
        "cudagate_admission_seconds",
        "Time to admit a pod.",
        &["result"],
        buckets
    )
    .expect("the name is its own")
});

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
enum Admitted {
    Untouched,
    Audited,
    Placed,
    Gated,
    Denied,
}

async fn admit(
    controller: &Controller,
    request: AdmissionRequest<Pod>,
) -> Result<(AdmissionResponse, Admitted)> {
    let (mut response, answers) = (AdmissionResponse::from(&request), &controller.answers);
    let mut pod = request.object.unwrap_or_default();
    pod.metadata.namespace = request.namespace;
    let is_open_to_change = pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_none())
        && answers.mode() != Mode::Off;
    let Some(workload) = Workload::of(&pod, &controller.options).filter(|_| is_open_to_change)
    else {
        return Ok((response, Admitted::Untouched));
    };
    let mut answer = answers.ready(&workload);
    if answers.mode() == Mode::Audit {
        let report = answer.and_then(|answer| pods::report(&answer, Mode::Audit));
        response.warnings = report.map(|(_, message)| vec![message]);
        return Ok((response, Admitted::Audited));
    }
    // Anyone may call this, and name any namespace. Only a pod that exists makes the controller read one.
    if controller.denies && !workload.is_private() {
        answer = tokio::time::timeout(WAIT_TO_DENY, answers.get(&workload)).await.ok();
        // Behind the gate the pod has a UID, and can be told why it was not judged.
        answer.take_if(|answer| !answer.errors.is_empty() && !answer.is_nowhere);
    }
    let (patch, admitted) = match answer {
        Some(answer) if answer.is_nowhere && controller.denies => {
            let message = pods::report(&answer, Mode::Enforce).map(|(_, message)| message);
            return Ok((response.deny(message.unwrap_or_default()), Admitted::Denied));
        }
        Some(answer) if answer.refusals.is_empty() => return Ok((response, Admitted::Placed)),
        Some(answer) if !answer.is_nowhere => {
            (gate::add_exclusions(&pod, &answer.classes()), Admitted::Placed)
        }
        // A copy of a gated pod has the gate already.
        _ if gate::is_gated(&pod) => return Ok((response, Admitted::Gated)),
        _ => (gate::add_gate(&pod), Admitted::Gated),
    };
    Ok((response.with_patch(serde_json::from_value(patch)?)?, admitted))
}

pub async fn answer(controller: Arc<Controller>, request: Request<Incoming>) -> server::Response {
    let started = Instant::now();
    let review = async {
        let body = Limited::new(request.into_body(), MAX_REVIEW)
            .collect()
            .await
            .map_err(anyhow::Error::from_boxed)?;
        let review: AdmissionReview<Pod> = serde_json::from_slice(&body.to_bytes())?;
        let (response, admitted) = admit(&controller, review.try_into()?).await?;
        let json = serde_json::to_vec(&response.into_review())?;
        ADMISSIONS
            .with_label_values(&[<&str>::from(admitted)])
            .observe(started.elapsed().as_secs_f64());
        anyhow::Ok(json)
    };
    match review.await {
        Ok(json) => server::respond(StatusCode::OK, "application/json", json),
        // The API server then lets the pod in as it is.
        Err(error) => server::respond(StatusCode::BAD_REQUEST, "text/plain", format!("{error:#}")),
    }
}
