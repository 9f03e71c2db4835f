//! Reads what a policy wrote.

use crate::Error;
use cudagate_sdk::{Action, Decision};
use serde_json::Value;

/// The SDK's types take values from later releases. In a decision those can only be slips, and a
/// misspelt `findings` or `reject` would let everything pass.
pub fn parse(output: &[u8]) -> Result<Decision, Error> {
    if output.is_empty() {
        return Err(Error::NoDecision);
    }
    let json: serde_json::Map<String, Value> =
        serde_json::from_slice(output).map_err(Error::NotAnObject)?;
    if let Some(key) = json.keys().find(|key| !matches!(key.as_str(), "findings" | "actions")) {
        return Err(Error::UnknownKey(key.clone()));
    }
    let json = Value::Object(json);
    let decision: Decision = serde_path_to_error::deserialize(&json).map_err(Error::Malformed)?;
    if let Some(index) = decision.actions.iter().position(|action| *action == Action::Unknown) {
        return Err(Error::UnknownAction(json["actions"][index]["action"].to_string()));
    }
    let understood = serde_json::to_value(&decision).expect("a decision serialises");
    for (list, key) in [("findings", "severity"), ("findings", "fault"), ("actions", "position")] {
        for (index, item) in json[list].as_array().into_iter().flatten().enumerate() {
            let (written, read) = (&item[key], &understood[list][index][key]);
            if !written.is_null() && !read.is_null() && written != read {
                return Err(Error::UnknownValue { key, value: written.to_string() });
            }
        }
    }
    Ok(decision)
}
