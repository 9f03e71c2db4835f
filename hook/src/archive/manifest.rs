//! Finds an image's layers and configuration, in OCI's form or in `docker save`'s.

use super::blobs::Blobs;
use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use std::collections::BTreeMap;

/// Go's name for this machine.
const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
const MAX_NESTING: usize = 4;

pub struct Image {
    pub name: Option<String>,
    pub config: RunConfig,
    /// Blob names, lowest first.
    pub layers: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct RunConfig {
    pub env: Option<Vec<String>>,
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub working_dir: String,
    pub user: String,
}

#[derive(Deserialize)]
struct Config {
    architecture: Option<String>,
    config: Option<RunConfig>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

/// An index or a manifest.
#[derive(Deserialize)]
struct Document {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Platform {
    architecture: String,
    os: String,
}

impl Descriptor {
    fn blob(&self) -> String {
        format!("blobs/{}", self.digest.replace(':', "/"))
    }

    fn names(&self) -> Vec<String> {
        let keys = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];
        keys.iter().filter_map(|key| self.annotations.as_ref()?.get(*key).cloned()).collect()
    }
}

/// The one candidate, or the one with that tag.
fn pick<T>(candidates: Vec<T>, tag: Option<&str>, names: impl Fn(&T) -> Vec<String>) -> Result<T> {
    let all: Vec<_> = candidates.iter().flat_map(&names).collect();
    let has = |candidate: &T, tag: &str| {
        names(candidate).iter().any(|name| {
            name.strip_suffix(tag).is_some_and(|rest| rest.is_empty() || rest.ends_with([':', '/']))
        })
    };
    let mut fitting: Vec<_> = candidates
        .into_iter()
        .filter(|candidate| tag.is_none_or(|tag| has(candidate, tag)))
        .collect();
    ensure!(
        fitting.iter().all(|other| names(other) == names(&fitting[0])),
        "it holds several images ({}); name one as PATH:TAG",
        all.join(", ")
    );
    ensure!(
        !fitting.is_empty(),
        "it holds no such image, only {}",
        if all.is_empty() { "unnamed ones".into() } else { all.join(", ") }
    );
    Ok(fitting.swap_remove(0))
}

pub fn choose(blobs: &Blobs, tag: Option<&str>) -> Result<Image> {
    // docker 25 and later write both forms, and leave blobs of other platforms out of OCI's.
    let (name, config, layers) = if blobs.has("manifest.json") {
        let saved = pick(blobs.json::<Vec<Saved>>("manifest.json")?, tag, |saved| {
            saved.repo_tags.clone().unwrap_or_default()
        })?;
        (
            saved.repo_tags.into_iter().flatten().next(),
            saved.config,
            saved.layers.unwrap_or_default(),
        )
    } else {
        ensure!(
            blobs.has("index.json"),
            "it has neither index.json nor manifest.json; a root filesystem has to be unpacked and passed with --rootfs"
        );
        let (name, config, layers) = descend(blobs, tag)?;
        (name, config.blob(), layers.iter().map(Descriptor::blob).collect())
    };
    let config: Config = blobs.json(&config)?;
    if let Some(other) = config
        .architecture
        .filter(|architecture| !architecture.is_empty() && architecture != ARCHITECTURE)
    {
        bail!("it is for {other}, and this cudagate judges {ARCHITECTURE} images");
    }
    Ok(Image { name, config: config.config.unwrap_or_default(), layers })
}

fn descend(
    blobs: &Blobs,
    mut tag: Option<&str>,
) -> Result<(Option<String>, Descriptor, Vec<Descriptor>)> {
    let (mut document, mut name) = (blobs.json::<Document>("index.json")?, None);
    for _ in 0..MAX_NESTING {
        let Some(mut manifests) = document.manifests else { break };
        let platforms: Vec<_> = manifests
            .iter()
            .filter_map(|found| found.platform.as_ref())
            .map(|platform| format!("{}/{}", platform.os, platform.architecture))
            .collect();
        manifests.retain(|found| {
            found.platform.as_ref().is_none_or(|platform| {
                platform.os == "linux" && platform.architecture == ARCHITECTURE
            })
        });
        ensure!(
            !manifests.is_empty(),
            "it has no image for linux/{ARCHITECTURE}, only for [{}]",
            platforms.join(", ")
        );
        let chosen = pick(manifests, tag.take(), Descriptor::names)?;
        name = name.or(chosen.names().into_iter().next());
        document = blobs.json(&chosen.blob())?;
        if let Some(config) = document.config {
            return Ok((name, config, document.layers.unwrap_or_default()));
        }
    }
    bail!("its index leads to no image manifest")
}
