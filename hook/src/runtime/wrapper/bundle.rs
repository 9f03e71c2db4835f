//! What the wrapper changes in a container's configuration.

use super::option;
use crate::config::{Config, ConfigFile, Mode, PolicyConfig};
use crate::container::gpus::{self, Evidence};
use crate::container::{HookEntry, Spec, capabilities};
use crate::files::{self, Lifetime};
use crate::runtime::edit::Draft;
use crate::runtime::hook::{GPU_FLAG, LIFTED_FLAG};
use crate::runtime::toolkit::ToolkitConfig;
use crate::runtime::{LEGACY_HOOK, devices, hook_entry, last_stage, open_site, variables};
use anyhow::{Context, Result};
use std::path::Path;

/// `options` are those of `create` or `run`.
pub fn prepare(file: &ConfigFile, options: &[&str]) -> Result<()> {
    let bundle = option(options, &["--bundle", "-bundle", "-b"]).filter(|path| !path.is_empty());
    let bundle = Path::new(bundle.unwrap_or("."));
    let path = bundle.join("config.json");
    // What is wrong with a bundle, the real runtime says best.
    let Ok(json) = crate::text::read(&path) else { return Ok(()) };
    let spec = Spec::parse(&json, bundle)
        .with_context(|| format!("{} is not an OCI runtime configuration", path.display()))?;
    match edit(file, &spec, &json, options.last().copied())? {
        Some(edited) if edited != json => files::replace(&path, edited.as_bytes(), Lifetime::Brief),
        _ => Ok(()),
    }
}

/// `None` for a container that has nothing to do with GPUs.
fn edit(file: &ConfigFile, spec: &Spec, json: &str, id: Option<&str>) -> Result<Option<String>> {
    let (may_ask, evidence) = (devices::may_ask(spec), gpus::evidence(spec));
    let own_entry =
        |flag| spec.hooks().any(|entry| entry.has_argument(flag) && entry.is_cudagate());
    // `docker run --gpus 0` asks for none, and still adds the hook that cudagate stands in for.
    let is_stand_in =
        |entry: HookEntry<'_>| files::name(entry.hook.path()) == LEGACY_HOOK && entry.is_cudagate();
    if !may_ask
        && evidence == Evidence::None
        && !own_entry(GPU_FLAG)
        && !spec.hooks().any(is_stand_in)
    {
        return Ok(None);
    }

    let mut draft = Draft::parse(json)?;
    draft.remove_own_hooks();
    let has_toolkit = spec.hooks().any(|entry| entry.is_legacy_toolkit());
    let request = if may_ask && !has_toolkit {
        devices::request(spec, &ToolkitConfig::load()?)
    } else {
        None
    };
    let mut flags = Vec::from_iter((request.is_some() || own_entry(GPU_FLAG)).then_some(GPU_FLAG));
    if !flags.is_empty() || evidence == Evidence::Certain || (may_ask && has_toolkit) {
        let (site, _) = open_site(file)?;
        // Also when no node is wanted: at createContainer the hook could see only some GPUs.
        let node = site.probe();
        if let Some(items) = request {
            let nodes = devices::nodes(&items, &node, &capabilities(&spec.env()))?;
            nodes.iter().try_for_each(|device| draft.add_device(device))?;
        }
        if site.config.may_set_variables() {
            variables::set(&site, &Spec::parse(&draft.to_json(), &spec.bundle)?, id, &mut draft);
        }
        if own_entry(LIFTED_FLAG) {
            flags.push(LIFTED_FLAG);
        } else if has_toolkit && checks_declarations(&site.config) {
            // NVIDIA's hook would refuse an image for which cudagate has compat.
            draft.append_variable("NVIDIA_DISABLE_REQUIRE", "true")?;
            flags.push(LIFTED_FLAG);
        }
    }
    let stage = last_stage(spec);
    draft.add_hook(stage, &hook_entry(file, stage.key(), &flags)?)?;
    Ok(Some(draft.to_json()))
}

fn checks_declarations(config: &Config) -> bool {
    let enforces = |policy: &PolicyConfig| policy.name == "driver" && policy.mode == Mode::Enforce;
    config.mode == Mode::Enforce && config.policies.iter().any(enforces)
}
