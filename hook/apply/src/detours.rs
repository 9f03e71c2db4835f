//! Cache entries that go ahead of the image's own.
//!
//! The cache stays in the writable layer, and the loader tries only the first entry of a name. So
//! such an entry leads through a link: on disk to the image's own folder, and under a mount to the
//! added one. A committed image then loads its own library again.

use crate::bind::Access;
use crate::error::Result;
use crate::mounter::Mounter;
use cudagate_formats::ImagePath;
use cudagate_image::ldconf::{DETOURS, LdConf};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

const STAGED: &str = "detours";

pub fn make(
    conf: &LdConf,
    entries: &mut [(String, ImagePath)],
    mounter: &mut Mounter<'_>,
) -> Result<()> {
    let (folder, mut links) = (ImagePath::new(DETOURS), BTreeMap::new());
    for (name, path) in entries {
        let own = conf
            .cached(name)
            .map(ImagePath::new)
            .filter(|own| own.name() == path.name() && own != path);
        let Some(own) =
            own.filter(|own| mounter.view.file(own.as_bytes()).is_some_and(|file| file.size() > 0))
        else {
            continue;
        };
        let link = format!(
            "{:016x}",
            BuildHasherDefault::<DefaultHasher>::default().hash_one((own.parent(), path.parent()))
        );
        if links.contains_key(&link)
            || mounter.link(&folder.join(&link), own.parent().as_bytes())?
        {
            links.insert(link.clone(), path.parent());
            *path = folder.join(link).join(own.name());
        }
    }
    if links.is_empty() {
        return Ok(());
    }
    let staged = mounter.stage_folder(STAGED)?;
    links
        .iter()
        .try_for_each(|(link, added)| mounter.stage_link(&format!("{STAGED}/{link}"), added))?;
    mounter.mount(&staged, &folder, Access::ReadOnly)
}
