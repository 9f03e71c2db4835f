//! Reads a policy's module from where the configuration says it is.

use super::digest;
use crate::config::Origin;
use crate::error::{Context, Error, Result};
use cudagate_system::ensure;
use std::borrow::Cow;

const MAX_MODULE_SIZE: u64 = 32 << 20;

impl Origin {
    /// The module and its digest.
    pub fn read(&self) -> Result<(Cow<'static, [u8]>, String)> {
        let (path, pinned) = match self {
            Self::Bundled(bundled) => return Ok((bundled.wasm.into(), bundled.digest.into())),
            Self::File { path, sha256 } => (path, sha256),
        };
        let unreadable = || format!("cannot read {}", path.display());
        let file = path.metadata().with_context(unreadable)?;
        ensure!(
            file.is_file() && file.len() <= MAX_MODULE_SIZE,
            Error::NotAModuleFile { mebibytes: MAX_MODULE_SIZE >> 20, module: self.to_string() }
        );
        let wasm = std::fs::read(path).with_context(unreadable)?;
        let actual = digest(&wasm);
        if let Some(pinned) =
            pinned.as_deref().map(|pinned| pinned.trim().trim_start_matches("sha256:"))
        {
            ensure!(
                pinned.eq_ignore_ascii_case(&actual),
                Error::ModuleChanged {
                    module: self.to_string(),
                    actual: actual.to_string(),
                    pinned: pinned.to_string()
                }
            );
        }
        Ok((wasm.into(), actual))
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Bundled(_) => f.write_str("the bundled module"),
            Self::File { path, .. } => path.display().fmt(f),
        }
    }
}
