//! Images that are not unpacked yet: archives, layouts, and those in podman's or docker's store.

mod allowance;
mod blobs;
pub mod compression;
pub mod layer;
mod manifest;

use crate::error::{Context, Error, Result};
use blobs::Blobs;
use cudagate_formats::platform::Platform;
use cudagate_system::ensure;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub struct Unpacked {
    pub name: Option<String>,
    pub config: oci_spec::image::Config,
    pub rootfs: PathBuf,
    pub scratch: tempfile::TempDir,
}

/// Takes `PATH`, `PATH:TAG` or a name. skopeo's prefixes settle which is meant.
pub fn open(reference: &str, platform: &Platform) -> Result<Unpacked> {
    // /tmp is often memory.
    let parent = std::env::var_os("TMPDIR")
        .map(PathBuf::from)
        .or_else(|| Some(PathBuf::from("/var/tmp")).filter(|path| path.is_dir()))
        .unwrap_or_else(std::env::temp_dir);
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let scratch =
        tempfile::Builder::new().prefix("cudagate-").permissions(private).tempdir_in(&parent);
    let scratch = scratch.with_context(|| {
        format!("cannot make a scratch folder in {}; set TMPDIR", parent.display())
    })?;
    let (path, tag, name) = locate(reference, scratch.path())?;
    unpack(&path, tag, name, platform, scratch).with_context(|| reference.to_owned())
}

/// The archive, the tag in it, and the name by which an engine was asked for it.
fn locate<'a>(
    reference: &'a str,
    scratch: &Path,
) -> Result<(PathBuf, Option<&'a str>, Option<&'a str>)> {
    let (engines, name): (&[&str], _) = match reference.split_once(':') {
        Some(("containers-storage", name)) => (&["podman"], name),
        Some(("docker-daemon", name)) => (&["docker"], name),
        Some(("oci" | "oci-archive" | "docker-archive" | "dir", path)) => (&[], path),
        _ => (&["podman", "docker"], reference),
    };
    let splits = name.match_indices(':').map(|(at, _)| (&name[..at], Some(&name[at + 1..])));
    let holds_image = |path: &Path| {
        path.is_file()
            || ["index.json", "manifest.json"].iter().any(|file| path.join(file).is_file())
    };
    if let Some((path, tag)) = [(name, None)]
        .into_iter()
        .chain(splits)
        .find(|(path, _)| engines.len() != 1 && holds_image(Path::new(path)))
    {
        return Ok((path.into(), tag, None));
    }
    let quiet = |engine: &str, arguments: &[&str]| {
        Command::new(engine).args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).output()
    };
    let is_name = !name.starts_with(['/', '.', '-']);
    let has_it = |engine: &&&str| {
        is_name
            && quiet(engine, &["image", "inspect", name])
                .is_ok_and(|output| output.status.success())
    };
    let Some(engine) = engines.iter().find(has_it) else {
        ensure!(!Path::new(name).is_dir(), Error::NotALayout { name: name.to_string() });
        return Err(Error::NotFound { name: name.to_string() });
    };
    let (archive, spinner) = (
        scratch.join("image.tar"),
        ProgressBar::new_spinner().with_message(format!("{engine} is saving {name}")),
    );
    spinner.enable_steady_tick(std::time::Duration::from_millis(100));
    let output = quiet(engine, &["save", "--output", &archive.to_string_lossy(), name]);
    spinner.finish_and_clear();
    let output = output.with_context(|| format!("cannot run {engine}"))?;
    ensure!(
        output.status.success(),
        Error::SaveFailed {
            output: String::from_utf8_lossy(&output.stderr).trim().to_string(),
            engine: engine.to_string(),
            name: name.to_string()
        }
    );
    Ok((archive, None, Some(name)))
}

fn unpack(
    path: &Path,
    tag: Option<&str>,
    name: Option<&str>,
    platform: &Platform,
    scratch: tempfile::TempDir,
) -> Result<Unpacked> {
    let blobs = Blobs::open(path, scratch.path())?;
    let image = manifest::choose(&blobs, tag, platform)?;
    let rootfs = scratch.path().join("rootfs");
    std::fs::create_dir(&rootfs)?;
    let total =
        image.layers.iter().map(|layer| Ok(blobs.get(layer)?.limit())).sum::<Result<u64>>()?;
    let style =
        ProgressStyle::with_template("unpacking {wide_bar} {bytes}/{total_bytes}, {eta} left")
            .expect("it is valid");
    let progress = ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear);
    for (number, name) in (1..).zip(&image.layers) {
        let stream = compression::decompress(progress.wrap_read(blobs.get(name)?));
        stream
            .map_err(Into::into)
            .and_then(|stream| layer::unpack(stream, &rootfs))
            .with_context(|| format!("layer {number} ({name})"))?;
    }
    Ok(Unpacked {
        name: image.name.or(name.map(str::to_owned)),
        config: image.config,
        rootfs,
        scratch,
    })
}
