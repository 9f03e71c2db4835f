//! A CDI file from before a driver upgrade mounts files that are gone. The runtime would fail on
//! the first of them, before any hook, with a message that does not say why.

use crate::catalog;
use crate::container::Spec;
use crate::files;
use crate::host::kernel;
use anyhow::{Result, bail};

pub fn check(spec: &Spec) -> Result<()> {
    for (_, source) in spec.binds() {
        let name = files::name(&source);
        let version = catalog::version_in(name).filter(|_| catalog::is_driver_library(name));
        if let Some(version) = version.filter(|_| !source.exists()) {
            let now = kernel::module_version().map_or("not loaded".into(), |now| now.to_string());
            bail!(
                "refused [stale-device-spec, the node's fault]: the engine mounts {} from driver {version}, \
                 which is gone; the kernel module is {now}. Fix: generate the CDI file again",
                source.display()
            );
        }
    }
    Ok(())
}
