//! Finds an image's layers and configuration, in OCI's form or in `docker save`'s.

use super::blobs::Blobs;
use crate::error::{Error, Result};
use cudagate_formats::platform::Platform;
use cudagate_system::ensure;
use oci_spec::image::{Arch, Config, Descriptor, Os};
use serde::Deserialize;

const MAX_NESTING: usize = 4;

pub struct Image {
    pub name: Option<String>,
    pub config: Config,
    /// Blob names, lowest first.
    pub layers: Vec<String>,
}

/// oci-spec's whole configuration and manifest demand fields that older tools leave out, so these
/// are narrow ones made of its types.
#[derive(Deserialize)]
struct Configuration {
    architecture: Option<Arch>,
    config: Option<Config>,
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

fn blob(descriptor: &Descriptor) -> String {
    format!("blobs/{}/{}", descriptor.digest().algorithm(), descriptor.digest().digest())
}

fn names(descriptor: &Descriptor) -> Vec<String> {
    let keys = ["io.containerd.image.name", oci_spec::image::ANNOTATION_REF_NAME];
    keys.iter().filter_map(|key| descriptor.annotations().as_ref()?.get(*key).cloned()).collect()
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
        Error::SeveralImages { names: all.join(", ") }
    );
    ensure!(
        !fitting.is_empty(),
        Error::NoSuchImage {
            names: if all.is_empty() { "unnamed ones".into() } else { all.join(", ") }
        }
    );
    Ok(fitting.swap_remove(0))
}

pub fn choose(blobs: &Blobs, tag: Option<&str>, platform: &Platform) -> Result<Image> {
    let wanted = Arch::from(platform.oci_name);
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
        ensure!(blobs.has("index.json"), Error::NotAnImage);
        let (name, config, layers) = descend(blobs, tag, &wanted)?;
        (name, blob(&config), layers.iter().map(blob).collect())
    };
    let config: Configuration = blobs.json(&config)?;
    if let Some(other) =
        config.architecture.filter(|other| *other != Arch::from("") && *other != wanted)
    {
        return Err(Error::OtherCpu { other, wanted });
    }
    Ok(Image { name, config: config.config.unwrap_or_default(), layers })
}

fn descend(
    blobs: &Blobs,
    mut tag: Option<&str>,
    wanted: &Arch,
) -> Result<(Option<String>, Descriptor, Vec<Descriptor>)> {
    let (mut document, mut name) = (blobs.json::<Document>("index.json")?, None);
    for _ in 0..MAX_NESTING {
        let Some(mut manifests) = document.manifests else { break };
        let platforms: Vec<_> = manifests
            .iter()
            .filter_map(|found| found.platform().as_ref())
            .map(|platform| format!("{}/{}", platform.os(), platform.architecture()))
            .collect();
        manifests.retain(|found| {
            found.platform().as_ref().is_none_or(|platform| {
                *platform.os() == Os::Linux && platform.architecture() == wanted
            })
        });
        ensure!(
            !manifests.is_empty(),
            Error::NoSuchPlatform { platforms: platforms.join(", "), wanted: wanted.to_string() }
        );
        let chosen = pick(manifests, tag.take(), names)?;
        name = name.or(names(&chosen).into_iter().next());
        document = blobs.json(&blob(&chosen))?;
        if let Some(config) = document.config {
            return Ok((name, config, document.layers.unwrap_or_default()));
        }
    }
    Err(Error::NoManifest)
}
