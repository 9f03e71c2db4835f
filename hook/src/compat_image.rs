//! Takes compat packages out of an image that a site has built, as files or unpacked.

use crate::compat_package;
use anyhow::{Context, Result};
use cudagate_formats::platform::Platform;
use cudagate_image::archive::compression;
use cudagate_registry::{Options, Remote};
use std::path::Path;

const PACKAGES: [&str; 7] = [".deb", ".rpm", ".conda", ".tar", ".tar.gz", ".tar.xz", ".tgz"];

/// Leaves a folder in `folder` for each package file, and for each folder of the image with driver libraries.
pub fn unpack(name: &str, plain_http: bool, folder: &Path) -> Result<()> {
    let remote =
        Remote::find(name, Platform::NATIVE, &Options { plain_http, ..Options::default() })?;
    remote.each_layer(|layer| {
        for entry in tar::Archive::new(compression::decompress(layer)?).entries()? {
            let mut entry = entry?;
            let (path, size) =
                (String::from_utf8_lossy(&entry.path_bytes()).into_owned(), entry.size());
            let (above, file) = path.rsplit_once('/').unwrap_or(("", &path));
            let place =
                |key: &str| folder.join(&cudagate_judge::wasm::digest(key.as_bytes())[..16]);
            if size > 0 && PACKAGES.iter().any(|end| file.ends_with(end)) {
                let mut copy = tempfile::NamedTempFile::new_in(folder)?;
                std::io::copy(&mut entry, &mut copy)?;
                compat_package::unpack(copy.path(), &place(&path)).with_context(|| path.clone())?;
            } else if !above.ends_with("stubs") {
                compat_package::keep(&path, size, &mut entry, &place(above))?;
            }
        }
        Ok(())
    })
}
