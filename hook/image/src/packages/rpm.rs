//! The packages of Red Hat's and SUSE's distributions.

use super::{MAX_LISTS, Records};
use cudagate_formats::{ImagePath, rpm, text};
use cudagate_sdk::{Manager, Package};
use std::collections::BTreeSet;

const DATABASES: [&str; 2] = ["/var/lib/rpm/rpmdb.sqlite", "/usr/lib/sysimage/rpm/rpmdb.sqlite"];

pub fn owners(records: &Records<'_>, mut files: BTreeSet<ImagePath>) -> Vec<(ImagePath, Package)> {
    let root = records.root;
    let names: BTreeSet<_> = files.iter().map(|file| file.name().to_owned()).collect();
    let database = DATABASES.iter().filter(|_| !files.is_empty()).find_map(|path| root.file(path));
    let found = database.and_then(|file| {
        root.parse(&file, |bytes| rpm::owners(bytes, MAX_LISTS, |name| names.contains(name)))
    });
    let mut owners = Vec::new();
    for rpm::Package { name, version, files: paths } in found.unwrap_or_default() {
        let [name, version] = [name, version].map(|field| text::shorten(&field, 255).into_owned());
        let package = Package { name, version, manager: Manager::Rpm };
        let owned =
            paths.iter().filter_map(|path| files.take(&root.resolve(&ImagePath::new(path))?));
        owners.extend(owned.map(|file| (file, package.clone())));
    }
    owners
}
