//! An image from a few lines: text files, links, and ELF files that have everything the
//! inspection reads and nothing that runs.

mod binary;

use anyhow::{Context, Result};
use cudagate_sdk::cuda::Arch;
use cudagate_sdk::{CudaVersion, PtxVersion};
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum FileSketch {
    Text(String),
    Other(Box<Details>),
}

/// A link, a copy of a real file, a whole compat folder, or else an ELF file.
#[derive(Debug, Default, Clone, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub struct Details {
    link: Option<String>,
    copy: Option<PathBuf>,
    /// The driver version of a compat package.
    compat: Option<String>,
    /// With `compat`, these two make its note.
    cuda: Option<CudaVersion>,
    branches: Vec<u32>,
    soname: Option<String>,
    needed: Vec<String>,
    rpath: Option<String>,
    runpath: Option<String>,
    imports: Vec<String>,
    lazy_imports: Vec<String>,
    weak_imports: Vec<String>,
    /// With none, a compat package is judged by its version.
    exports: Vec<String>,
    native: Vec<Arch>,
    ptx: Vec<Arch>,
    ptx_isa: Option<PtxVersion>,
    /// The release that built the native code.
    toolkit: Option<CudaVersion>,
}

/// Creates the files under `rootfs`. A path that ends in `/` is a folder. Copies are from `base`.
pub fn draw(files: &BTreeMap<String, FileSketch>, rootfs: &Path, base: &Path) -> Result<()> {
    let root = crate::files::confined(rootfs)?;
    for (path, sketch) in files {
        draw_one(&root, path, sketch, base).with_context(|| format!("cannot make {path}"))?;
    }
    Ok(())
}

fn draw_one(root: &pathrs::Root, path: &str, sketch: &FileSketch, base: &Path) -> Result<()> {
    let mode = std::fs::Permissions::from_mode(0o755);
    let write = |path: &str, bytes: &[u8]| -> Result<()> {
        Ok(root.create_file(path, pathrs::flags::OpenFlags::O_WRONLY, &mode)?.write_all(bytes)?)
    };
    let link =
        |path: &str, target: &str| root.create(path, &pathrs::InodeType::Symlink(target.into()));
    root.mkdir_all(format!("./{}", path.rsplit_once('/').map_or("", |(folder, _)| folder)), &mode)?;
    match sketch {
        FileSketch::Text(_) if path.ends_with('/') => Ok(()),
        FileSketch::Text(text) => write(path, text.as_bytes()),
        FileSketch::Other(details) => match &**details {
            Details { link: Some(target), .. } => Ok(link(path, target)?),
            Details { copy: Some(file), .. } => write(
                path,
                &std::fs::read(base.join(file))
                    .with_context(|| format!("cannot read {}", file.display()))?,
            ),
            Details { compat: Some(version), .. } => {
                root.mkdir_all(path, &mode)?;
                for soname in [crate::catalog::LIBCUDA, crate::catalog::JIT] {
                    let file = format!("{}.so.{version}", crate::catalog::stem(soname));
                    write(
                        &format!("{path}/{file}"),
                        &Details { soname: Some(soname.into()), ..(**details).clone() }.elf(),
                    )?;
                    link(&format!("{path}/{soname}"), &file)?;
                }
                Ok(())
            }
            _ => write(path, &details.elf()),
        },
    }
}
