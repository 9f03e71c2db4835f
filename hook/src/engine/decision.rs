//! Reads what a policy wrote.

use anyhow::{Context, Result, ensure};
use cudagate_sdk::{Action, Decision};
use serde_json::Value;

pub fn parse_decision(output: &[u8]) -> Result<Decision> {
    ensure!(!output.is_empty(), "it wrote no decision");
    let json: serde_json::Map<String, Value> =
        serde_json::from_slice(output).context("its decision is not a JSON object")?;
    // A misspelt `findings` would otherwise let everything pass.
    if let Some(key) = json.keys().find(|key| !matches!(key.as_str(), "findings" | "actions")) {
        anyhow::bail!("its decision has the unknown key `{key}`");
    }
    let json = Value::Object(json);
    let decision: Decision =
        serde_path_to_error::deserialize(&json).context("its decision is malformed")?;
    match decision.actions.iter().position(|action| *action == Action::Unknown) {
        Some(index) => {
            anyhow::bail!("it asked for the unknown action {}", json["actions"][index]["action"])
        }
        None => Ok(decision),
    }
}
