//! Edits an OCI configuration as JSON, so that fields from any version of the specification survive.

use crate::container::{HookEntry, HookStage};
use anyhow::{Context, Result};
use cudagate_sdk::DeviceNode;
use oci_spec::runtime::Hook;
use serde::Deserialize;
use serde_json::{Value, json};
use std::os::unix::fs::MetadataExt;

pub struct Draft(Value);

impl Draft {
    pub fn parse(json: &str) -> Result<Self> {
        Ok(Self(serde_json::from_str(json)?))
    }

    pub fn to_json(&self) -> String {
        self.0.to_string()
    }

    /// The list at a path of keys, created if it is absent or null.
    fn list(&mut self, keys: &[&str]) -> Result<&mut Vec<Value>> {
        let wrong = || format!("`{}` in the configuration is not a list", keys.join("."));
        let mut value = &mut self.0;
        for key in keys {
            anyhow::ensure!(value.is_object() || value.is_null(), wrong());
            value = &mut value[key];
        }
        if value.is_null() {
            *value = json!([]);
        }
        value.as_array_mut().with_context(wrong)
    }

    /// Leaves one entry for the variable.
    pub fn set_variable(&mut self, name: &str, value: &str) -> Result<()> {
        self.list(&["process", "env"])?
            .retain(|entry| entry.as_str().and_then(|entry| entry.split('=').next()) != Some(name));
        self.append_variable(name, value)
    }

    pub fn append_variable(&mut self, name: &str, value: &str) -> Result<()> {
        self.list(&["process", "env"]).map(|env| env.push(format!("{name}={value}").into()))
    }

    /// With the rule in the configuration, the runtime and systemd keep it across reloads.
    pub fn add_device(&mut self, node: &DeviceNode) -> Result<()> {
        let (mode, gid) = std::fs::metadata(&node.path)
            .map_or((0o666, 0), |host| (host.mode() & 0o777, host.gid()));
        let gid = if mode & 0o006 == 0o006 { 0 } else { gid };
        let devices = self.list(&["linux", "devices"])?;
        devices.retain(|device| device["path"] != node.path.as_str());
        devices.push(json!({ "path": node.path, "type": "c", "major": node.major, "minor": node.minor, "fileMode": mode, "uid": 0, "gid": gid }));
        // A rootless container has no device cgroup, and a rule would make the runtime look for one.
        if crate::trust::host_uid() == 0 || self.0["linux"]["resources"]["devices"].is_array() {
            let rule = json!({ "allow": true, "type": "c", "major": node.major, "minor": node.minor, "access": "rwm" });
            let rules = self.list(&["linux", "resources", "devices"])?;
            rules.retain(|known| *known != rule);
            rules.push(rule);
        }
        Ok(())
    }

    /// Takes out every entry that runs cudagate.
    pub fn remove_own_hooks(&mut self) {
        for stage in HookStage::ALL {
            let is_own = |hook: &Value| {
                Hook::deserialize(hook)
                    .is_ok_and(|hook| HookEntry { stage, hook: &hook }.is_cudagate())
            };
            if let Some(Value::Array(hooks)) =
                self.0.pointer_mut(&format!("/hooks/{}", stage.key()))
            {
                hooks.retain(|hook| !is_own(hook));
            }
        }
    }

    pub fn add_hook(&mut self, stage: HookStage, hook: &Hook) -> Result<()> {
        self.list(&["hooks", stage.key()])?.push(serde_json::to_value(hook)?);
        Ok(())
    }
}
