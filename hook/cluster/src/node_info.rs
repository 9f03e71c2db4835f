//! What an agent writes on its Node object.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use cudagate_node::{DriverFiles, Node};
use k8s_openapi::api::core::v1 as api;
use kube::ResourceExt;
use kube::api::{Api, Patch};
use serde_json::json;
use std::io::Read;

pub const CLASS: &str = "cudagate/class";
/// `cudagate probe --json`, through gzip and in base 64: every update of a node carries it.
pub const PROBE: &str = "cudagate/probe";
pub const CONDITION: &str = "CudaDriverProblem";
const MAX_PROBE: u64 = 4 << 20;

/// The paths of files are left out, since no verdict goes by them.
pub fn encode(mut probe: Node) -> Result<String> {
    let nvml_exports = probe.driver_files.nvml_exports;
    probe.driver_files = DriverFiles { nvml_exports, ..DriverFiles::default() };
    probe.sets.iter_mut().for_each(|set| set.libraries.clear());
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    serde_json::to_writer(&mut packed, &probe)?;
    Ok(BASE64_STANDARD.encode(packed.finish()?))
}

pub fn probe(node: &api::Node) -> Option<Result<Node>> {
    let decode = |text: &str| {
        let (packed, mut json) = (BASE64_STANDARD.decode(text.trim())?, Vec::new());
        flate2::read::GzDecoder::new(packed.as_slice()).take(MAX_PROBE).read_to_end(&mut json)?;
        anyhow::Ok(serde_json::from_slice(&json)?)
    };
    let decoded = decode(node.annotations().get(PROBE)?);
    Some(decoded.with_context(|| format!("the probe of node {} cannot be read", node.name_any())))
}

/// With `None`, takes them off.
pub async fn write(
    nodes: &Api<api::Node>,
    name: &str,
    class_and_probe: Option<(&str, &str)>,
) -> Result<()> {
    let (class, probe) = class_and_probe.unzip();
    let patch =
        json!({ "metadata": { "labels": { CLASS: class }, "annotations": { PROBE: probe } } });
    Ok(nodes.patch(name, &Default::default(), &Patch::Merge(patch)).await.map(drop)?)
}

pub async fn write_condition(
    nodes: &Api<api::Node>,
    name: &str,
    condition: impl serde::Serialize,
) -> Result<()> {
    let patch = Patch::Strategic(json!({ "status": { "conditions": [condition] } }));
    Ok(nodes.patch_status(name, &Default::default(), &patch).await.map(drop)?)
}

pub fn condition(node: &api::Node) -> Option<&api::NodeCondition> {
    node.status.as_ref()?.conditions.iter().flatten().find(|found| found.type_ == CONDITION)
}

pub async fn remove(nodes: &Api<api::Node>, name: &str) -> Result<()> {
    write(nodes, name, None).await?;
    write_condition(nodes, name, json!({ "type": CONDITION, "$patch": "delete" })).await
}
