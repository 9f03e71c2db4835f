//! `NVIDIA_DRIVER_CAPABILITIES`.

use super::Env;
use cudagate_sdk::Capability::{self, Compute, Display, Graphics, Ngx, Utility, Video};
use cudagate_sdk::require;

const NAMES: [(&str, Capability); 6] = [
    ("compute", Compute),
    ("utility", Utility),
    ("video", Video),
    ("graphics", Graphics),
    ("display", Display),
    ("ngx", Ngx),
];

/// Unset means compute and utility, or everything for a legacy image. Unknown names add nothing.
pub fn capabilities(env: &Env) -> Vec<Capability> {
    let list = match env.get("NVIDIA_DRIVER_CAPABILITIES") {
        None if require::legacy_version(|name| env.get(name)).is_some() => "all",
        None | Some("") => "compute,utility",
        Some(list) => list,
    };
    let asked = |name: &str| {
        list.split(',').map(str::trim).any(|item| item.eq_ignore_ascii_case(name) || item == "all")
    };
    NAMES.iter().filter(|(name, _)| asked(name)).map(|(_, capability)| *capability).collect()
}
