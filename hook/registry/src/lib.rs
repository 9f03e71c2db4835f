//! Images where they live. No start calls this.

mod client;
mod credentials;
mod download;
mod error;
mod referrers;

pub use error::Error;

use client::Client;
use cudagate_formats::platform::Platform;
use cudagate_image::archive::manifest::{self, Descriptor, MAX_DOCUMENT, Manifest};
use cudagate_image::archive::{Indexer, digest};
use cudagate_image::snapshot::Snapshot;
use download::Download;
use error::{Context, Result};
use oci_spec::distribution::Reference;
use std::io::Read;

pub const PREFIX: &str = "docker://";

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const DOCKERS: &str = "application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";

#[derive(Debug, Default, Clone, Copy)]
pub struct Options {
    /// Allow HTTP without TLS beyond loopback.
    pub plain_http: bool,
    pub will_push: bool,
}

/// One platform's image in a registry.
pub struct Remote {
    client: Client,
    name: String,
    manifest: Manifest,
}

fn document(client: &Client, reference: &str) -> Result<Option<Vec<u8>>> {
    let accept = format!("{MANIFEST}, {INDEX}, {DOCKERS}");
    client
        .get(&format!("manifests/{reference}"), &[("accept", &accept)])?
        .map(client::body)
        .transpose()
}

impl Remote {
    /// `name` is without its `docker://`.
    pub fn find(name: &str, platform: &Platform, options: Options) -> Result<Self> {
        let reference: Reference = name.parse()?;
        let client = Client::new(
            &reference,
            options.plain_http,
            if options.will_push { "pull,push" } else { "pull" },
        )?;
        let fetch = |wanted: &str| {
            document(&client, wanted)?.ok_or_else(|| {
                client
                    .absent(&format!("{} with the tag or digest {wanted}", reference.repository()))
            })
        };
        let top = fetch(reference.digest().or(reference.tag()).unwrap_or("latest"))?;
        reference.digest().map_or(Ok(()), |expected| digest::check(digest::of(&top), expected))?;
        let manifest = manifest::descend(top, None, platform, fetch)?;
        Ok(Self { client, name: reference.whole(), manifest })
    }

    fn document(&self, reference: &str) -> Result<Option<Vec<u8>>> {
        document(&self.client, reference)
    }

    fn blob(&self, blob: &Descriptor, limit: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        digest::digits(&blob.digest)?;
        Download::new(&self.client, blob).take(limit).read_to_end(&mut bytes)?;
        digest::check(digest::of(&bytes), &blob.digest)?;
        Ok(bytes)
    }

    /// Downloads the layers that the cache lacks.
    pub fn read(&self, indexer: &Indexer<'_>) -> Result<Snapshot> {
        let configuration =
            self.blob(&self.manifest.config, MAX_DOCUMENT).context("its configuration")?;
        let layers = self.manifest.layers.iter().map(|blob| {
            let download = || {
                indexer
                    .read(Download::new(&self.client, blob), blob.size, Some(&blob.digest))
                    .map(|(layer, _)| layer)
            };
            indexer
                .cached(&blob.digest)
                .map_or_else(download, Ok)
                .with_context(|| format!("layer {}", blob.digest))
        });
        let manifests = self.manifest.way.iter().map(|document| document.digest.clone()).collect();
        indexer.assemble(Some(self.name.clone()), &configuration, manifests, layers)
    }
}
