//! A folder of Python packages, by their `NAME-VERSION.dist-info`.

use super::{MAX_LIST, MAX_PACKAGES, Records, version_order};
use crate::{Folder, ImageRoot};
use cudagate_formats::{ImagePath, python};
use cudagate_sdk::{Manager, Package};
use std::cell::OnceCell;
use std::collections::HashSet;
use std::rc::Rc;

pub struct Site {
    pub folder: Rc<Folder>,
    distributions: Vec<Distribution>,
}

struct Distribution {
    package: Package,
    info: ImagePath,
    /// The top-level names in its `RECORD`, and its libraries and programs.
    contents: OnceCell<HashSet<String>>,
}

fn first_word(name: &str) -> &str {
    name.split(['-', '_', '.', '/']).next().unwrap_or(name)
}

impl Distribution {
    fn holds(&self, records: &Records<'_>, path: &str) -> bool {
        let read = || {
            let (record, mut contents) =
                (records.read(&self.info.join("RECORD"), MAX_LIST), HashSet::new());
            for file in record.lines().filter_map(|line| line.split(',').next()) {
                let top = file.split(['/', '.']).next().unwrap_or(file);
                let is_binary =
                    file.contains(".so") || !cudagate_sdk::file_name(file).contains('.');
                for name in [top].into_iter().chain(is_binary.then_some(file)) {
                    if !contents.contains(name) && contents.len() < MAX_PACKAGES {
                        contents.insert(name.to_owned());
                    }
                }
            }
            contents
        };
        self.contents.get_or_init(read).contains(path)
    }
}

impl Site {
    pub fn new(root: &ImageRoot, folder: Rc<Folder>) -> Self {
        let distribution = |entry: &String| {
            let (name, rest) = entry
                .strip_suffix(".dist-info")
                .or(entry.strip_suffix(".egg-info"))?
                .split_once('-')?;
            let version = rest.split("-py").next().unwrap_or(rest).into();
            let package =
                Package { name: python::normal_name(name), version, manager: Manager::Python };
            Some(Distribution { package, info: folder.path.join(entry), contents: OnceCell::new() })
        };
        let mut distributions: Vec<_> =
            root.list(&folder).names.iter().filter_map(distribution).take(MAX_PACKAGES).collect();
        // Of several records for one name the lowest comes first, since it asks the least.
        distributions.sort_by_cached_key(|found| {
            (found.package.name.clone(), version_order(&found.package.version))
        });
        Self { folder, distributions }
    }

    pub fn packages(&self) -> impl Iterator<Item = &Package> {
        self.distributions.iter().map(|distribution| &distribution.package)
    }

    /// A path inside the site, from the site.
    pub fn relative(&self, path: &ImagePath) -> String {
        path.to_string()[self.folder.path.to_string().len()..].trim_start_matches('/').to_owned()
    }

    /// The package of a library or a program, by its path from the site, or of a top-level module.
    pub fn owner(&self, records: &Records<'_>, path: &str) -> Option<&Package> {
        let top = python::normal_name(path.split(['/', '.']).next()?);
        let is_akin = |found: &&Distribution| first_word(&found.package.name) == first_word(&top);
        let (akin, others) = (
            self.distributions.iter().filter(is_akin),
            self.distributions.iter().filter(|found| !is_akin(found)),
        );
        let recorded = akin.clone().chain(others).find(|found| found.holds(records, path));
        // conda and some images leave out RECORD.
        let unrecorded = akin.filter(|found| found.contents.get().is_some_and(HashSet::is_empty));
        let by_name = || {
            unrecorded.min_by_key(|found| {
                (
                    found.package.name != top,
                    !found.package.name.starts_with(&top),
                    found.package.name.len(),
                )
            })
        };
        recorded.or_else(by_name).map(|found| &found.package)
    }

    /// What a package requires, each with whether that is conditional. `None` if it is not here.
    pub fn requirements(&self, records: &Records<'_>, name: &str) -> Option<Vec<(String, bool)>> {
        let found = self.distributions.iter().find(|found| found.package.name == name)?;
        Some(python::requirements(&records.read(&found.info.join("METADATA"), 128 << 10)).collect())
    }
}
