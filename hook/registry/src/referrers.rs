//! An index that is attached to its image, as an OCI referrer.

use crate::client::{body, header};
use crate::error::{Error, Result};
use crate::{INDEX, MANIFEST, Remote};
use cudagate_image::archive::digest;
use cudagate_image::archive::manifest::{Descriptor, Document};
use cudagate_image::snapshot::{FORMAT, Snapshot};
use serde_json::{Value, json};
use ureq::http::Method;

const MAX_ATTACHED: u64 = 256 << 20;

fn artifact_type() -> String {
    format!("application/vnd.cudagate.index.v{FORMAT}")
}

impl Remote {
    fn subject(&self) -> Descriptor {
        let own = self.manifest.way.last().cloned().expect("a manifest is on its own way");
        if own.media_type.is_empty() {
            Descriptor { media_type: MANIFEST.into(), ..own }
        } else {
            own
        }
    }

    /// Where a registry with no API for referrers keeps their list.
    fn fallback_tag(&self) -> String {
        self.subject().digest.replace(':', "-")
    }

    /// The newest attached index of this format.
    pub fn attached(&self) -> Result<Option<Snapshot>> {
        let listed = self
            .client
            .get(&format!("referrers/{}", self.subject().digest), &[("accept", INDEX)])
            .ok()
            .flatten();
        let Some(list) = listed
            .map(body)
            .transpose()?
            .map_or_else(|| self.document(&self.fallback_tag()), |list| Ok(Some(list)))?
        else {
            return Ok(None);
        };
        let ours = serde_json::from_slice::<Document>(&list)?
            .manifests
            .into_iter()
            .flatten()
            .filter(|found| found.artifact_type == Some(artifact_type()));
        let Some(newest) = ours.max_by_key(|found| {
            found.annotations.get(oci_spec::image::ANNOTATION_CREATED).cloned()
        }) else {
            return Ok(None);
        };
        digest::digits(&newest.digest)?;
        let manifest = self.document(&newest.digest)?.ok_or(Error::WrongIndex)?;
        digest::check(digest::of(&manifest), &newest.digest)?;
        let blob = serde_json::from_slice::<Document>(&manifest)?
            .layers
            .into_iter()
            .flatten()
            .next()
            .ok_or(Error::WrongIndex)?;
        let snapshot = Snapshot::read(self.blob(&blob, MAX_ATTACHED)?.as_slice())?;
        let mut snapshot = snapshot
            .filter(|snapshot| {
                snapshot.header.digests.first() == Some(&self.manifest.config.digest)
            })
            .ok_or(Error::WrongIndex)?;
        // Its author's word does not name the image, or it could earn a waiver.
        snapshot.header.name = Some(self.name.clone());
        snapshot
            .header
            .digests
            .splice(1.., self.manifest.way.iter().map(|document| document.digest.clone()));
        Ok(Some(snapshot))
    }

    fn push_blob(&self, media_type: &str, bytes: &[u8]) -> Result<Descriptor> {
        let (client, descriptor) = (&self.client, Descriptor::of(media_type, bytes));
        let begun = client
            .request(Method::POST, client.base.join("blobs/uploads/")?, &[], &[])?
            .ok_or_else(|| client.absent("uploads"))?;
        let mut place = client.base.join(header(&begun, "location").ok_or(Error::BadRedirect)?)?;
        place.query_pairs_mut().append_pair("digest", &descriptor.digest);
        client
            .request(Method::PUT, place, &[("content-type", "application/octet-stream")], bytes)?
            .ok_or_else(|| client.absent("uploads"))?;
        Ok(descriptor)
    }

    /// Returns whether the registry has entered it among its subject's referrers.
    fn push_document(&self, reference: &str, media_type: &str, bytes: &[u8]) -> Result<bool> {
        let url = self.client.base.join(&format!("manifests/{reference}"))?;
        let response =
            self.client.request(Method::PUT, url, &[("content-type", media_type)], bytes)?;
        Ok(header(&response.ok_or_else(|| self.client.absent("manifests"))?, "oci-subject")
            .is_some())
    }

    /// Pushes an index, and returns the digest of its manifest.
    pub fn attach(&self, index: &[u8]) -> Result<String> {
        let annotations: std::collections::BTreeMap<_, _> = [(
            oci_spec::image::ANNOTATION_CREATED.to_owned(),
            format!("{:.0}", jiff::Timestamp::now()),
        )]
        .into();
        let manifest = json!({
            "schemaVersion": 2, "mediaType": MANIFEST, "artifactType": artifact_type(), "subject": self.subject(), "annotations": annotations,
            "config": self.push_blob("application/vnd.oci.empty.v1+json", b"{}")?,
            "layers": [self.push_blob(&format!("{}+gzip", artifact_type()), index)?],
        });
        let manifest = serde_json::to_vec(&manifest)?;
        let own = Descriptor {
            artifact_type: Some(artifact_type()),
            annotations,
            ..Descriptor::of(MANIFEST, &manifest)
        };
        if !self.push_document(&own.digest, MANIFEST, &manifest)? {
            // Other tools' entries stay as they are, with whatever fields they have.
            let mut list: Value = self
                .document(&self.fallback_tag())?
                .map_or(Ok(json!({})), |list| serde_json::from_slice(&list))?;
            let mut entries = list
                .get_mut("manifests")
                .and_then(Value::as_array_mut)
                .map(std::mem::take)
                .unwrap_or_default();
            entries.retain(|entry| entry["artifactType"] != artifact_type());
            entries.push(serde_json::to_value(&own)?);
            let list = json!({ "schemaVersion": 2, "mediaType": INDEX, "manifests": entries });
            self.push_document(&self.fallback_tag(), INDEX, &serde_json::to_vec(&list)?)?;
        }
        Ok(own.digest)
    }
}
