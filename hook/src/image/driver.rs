//! Driver libraries in the container: compat, stubs, baked-in drivers, leftovers, and the host's own.

use super::loader::{Loader, add};
use super::path::ImagePath;
use super::root::{Entry, Folder};
use super::toolkit::Home;
use crate::catalog;
use crate::container::Process;
use crate::elf::{Content, Symbols};
use crate::files::Identity;
use crate::host::Node;
use cudagate_sdk::{DriverFile, DriverFileKind, DriverSet, Layout, SetId, Source};
use std::rc::Rc;

const MAX_NAMES: usize = 512;
const MAX_SETS: usize = 16;
/// A real libcuda or NVML is several times this.
const MAX_STUB_SIZE: i64 = 512 << 10;

/// A name by which a driver library can be opened.
pub struct DriverName {
    pub folder: Rc<Folder>,
    pub name: String,
    /// The file that it leads to.
    pub entry: Rc<Entry>,
    pub kind: DriverFileKind,
    pub preloaded: bool,
}

pub struct ImageSet {
    pub facts: DriverSet,
    /// By soname.
    pub libraries: Vec<(String, Rc<Entry>)>,
    pub exports: Option<Symbols>,
}

/// Looks wherever the loader, a later `ldconfig` or a start-up script could find a driver library.
pub fn names(
    loader: &Loader,
    process: &Process,
    homes: &[Home],
    mounts: &[ImagePath],
    node: &Node,
) -> Vec<DriverName> {
    let root = &loader.reader.root;
    let mut to_list = compat_folders(loader, process, homes);
    let mut to_probe = loader.searched();
    let announced = process
        .env
        .get("NVIDIA_CTK_LIBCUDA_DIR")
        .unwrap_or("")
        .split(':')
        .take(16)
        .map(ImagePath::new);
    let configured = loader.conf.folders.iter().cloned().chain(announced);
    configured
        .filter_map(|path| root.folder(path.as_bytes()))
        .for_each(|folder| add(&mut to_probe, folder));

    for home in homes.iter().filter(|home| home.layout != Layout::Wheel) {
        let stubs = super::toolkit::LIBRARY_FOLDERS
            .iter()
            .filter_map(|lib| root.folder_in(&home.folder, format!("{lib}/stubs")));
        stubs.for_each(|folder| add(&mut to_probe, folder));
    }

    // Listing a system folder takes a millisecond, so a few names tell whether it is worth it.
    let mut signs =
        [catalog::LIBCUDA, "libcuda.so", catalog::NVML, catalog::JIT, "libnvidia-nvvm.so.4"]
            .map(String::from)
            .to_vec();
    signs.extend(node.host.driver.as_ref().map(|version| format!("libcuda.so.{version}")));
    for folder in to_probe
        .into_iter()
        .filter(|folder| signs.iter().any(|name| root.file_in(folder, name).is_some()))
    {
        add(&mut to_list, folder);
    }
    let sonames =
        signs.iter().chain(node.driver_files.libraries.iter().map(|library| &library.soname));
    let cached = sonames
        .flat_map(|name| loader.conf.cache.named(name.as_bytes()))
        .map(|entry| ImagePath::new(entry.path));
    let paths = cached
        .chain(mounts.iter().cloned())
        .chain(loader.preloads.iter().map(|hit| hit.folder.path.join(&hit.name)));
    for path in paths.filter(|path| catalog::is_driver_library(path.name())) {
        root.folder(path.parent().as_bytes())
            .into_iter()
            .for_each(|folder| add(&mut to_list, folder));
    }

    let host_files = std::cell::LazyCell::new(|| {
        node.driver_files
            .libraries
            .iter()
            .filter_map(|library| Identity::of(&library.path))
            .collect::<Vec<_>>()
    });
    let (mut found, mut next) = (Vec::new(), 0);
    while let Some(folder) = to_list.get(next).cloned() {
        next += 1;
        let listing = root.list(&folder);
        let unlisted =
            signs.iter().filter(|name| listing.truncated && !listing.names.contains(name));
        for name in listing
            .names
            .iter()
            .filter(|name| name.starts_with("lib") && catalog::is_driver_library(name))
            .chain(unlisted)
        {
            let Some(entry) = root.file_in(&folder, name) else { continue };
            if found.len() == MAX_NAMES {
                loader.reader.gap(format!("there are more than {MAX_NAMES} driver libraries"));
                return found;
            }
            let is_hosts = host_files.iter().any(|host| host.is_same_file(&entry.identity()));
            let kind = if is_hosts {
                Some(DriverFileKind::Host)
            } else {
                classify(loader, &entry, mounts, node)
            };
            let Some(kind) = kind else { continue };
            // The rest of a set lies beside the file, which a link may put elsewhere.
            entry
                .folder()
                .filter(|_| catalog::version_in(entry.path.name()).is_some())
                .into_iter()
                .for_each(|real| add(&mut to_list, real));
            let preloaded = loader
                .preloads
                .iter()
                .any(|hit| Rc::ptr_eq(&hit.folder, &folder) && hit.name == *name);
            found.push(DriverName {
                folder: folder.clone(),
                name: name.clone(),
                entry,
                kind,
                preloaded,
            });
        }
    }
    found
}

/// `compat` under each toolkit, and its subfolders: NGC keeps the files in `compat/lib.real`.
fn compat_folders(loader: &Loader, process: &Process, homes: &[Home]) -> Vec<Rc<Folder>> {
    let root = &loader.reader.root;
    let homes = homes.iter().filter(|home| home.layout != Layout::Wheel);
    let tops = homes
        .flat_map(|home| ["compat", "cuda-compat"].map(|name| root.folder_in(&home.folder, name)));
    let named = process.env.get("_CUDA_COMPAT_PATH").into_iter().chain(["/usr/local/cuda-compat"]);
    let mut folders = Vec::new();
    for top in tops.chain(named.map(|path| root.folder(path))).flatten() {
        let listing = root.list(&top);
        let below: Vec<_> = listing
            .names
            .iter()
            .filter(|name| !name.contains(".so"))
            .take(16)
            .filter_map(|name| root.folder_in(&top, name))
            .collect();
        [top].into_iter().chain(below).for_each(|folder| add(&mut folders, folder));
    }
    folders
}

/// `None` for another machine's library, which is no rival.
fn classify(
    loader: &Loader,
    entry: &Entry,
    mounts: &[ImagePath],
    node: &Node,
) -> Option<DriverFileKind> {
    let version = catalog::version_in(entry.path.name());
    let mounted = || mounts.iter().any(|mount| entry.path.is_within(mount));
    Some(match &*loader.reader.content(entry) {
        Content::Foreign => return None,
        Content::Invalid if entry.is_regular() && entry.stat.st_size == 0 => DriverFileKind::Empty,
        Content::Invalid => DriverFileKind::Other,
        Content::Elf(_) if entry.path.parent().name() == "stubs" => DriverFileKind::Stub,
        Content::Elf(elf)
            if version.is_none() && elf.note.is_none() && entry.stat.st_size < MAX_STUB_SIZE =>
        {
            DriverFileKind::Stub
        }
        Content::Elf(_) if mounted() && version.is_some() && version == node.host.driver => {
            DriverFileKind::Host
        }
        Content::Elf(_) if mounted() => DriverFileKind::Mounted,
        Content::Elf(_) => DriverFileKind::Library,
    })
}

/// Each file once. Of the host's, which may be dozens, only libcuda, NVML and the JIT compiler.
pub fn files(names: &[DriverName]) -> Vec<DriverFile> {
    let mut files = Vec::<DriverFile>::new();
    for DriverName { entry, kind, name, .. } in names {
        let path = entry.path.to_string();
        let central = [catalog::LIBCUDA, catalog::NVML, catalog::JIT]
            .iter()
            .any(|soname| catalog::stem(soname) == catalog::stem(name));
        if (*kind != DriverFileKind::Host || central) && files.iter().all(|file| file.path != path)
        {
            files.push(DriverFile {
                path,
                kind: *kind,
                version: catalog::version_in(entry.path.name()),
            });
        }
    }
    files
}

/// One set for each folder that has a libcuda with a version in its name: the newest there.
pub fn sets(loader: &Loader, names: &[DriverName]) -> Vec<ImageSet> {
    let real = names
        .iter()
        .filter(|found| matches!(found.kind, DriverFileKind::Library | DriverFileKind::Mounted));
    let libcudas = real.clone().filter(|found| catalog::stem(&found.name) == "libcuda");
    let mut libcudas: Vec<_> =
        libcudas.filter_map(|found| Some((catalog::version_in(&found.name)?, found))).collect();
    libcudas.sort_by(|a, b| b.0.cmp(&a.0));

    let mut sets = Vec::<ImageSet>::new();
    for (version, libcuda) in libcudas {
        let id = SetId { source: Source::Image, path: libcuda.folder.path.to_string() };
        let known = |set: &ImageSet| {
            set.facts.id == id
                || (set.facts.has_jit
                    && set.libraries.iter().any(|(_, entry)| Rc::ptr_eq(entry, &libcuda.entry)))
        };
        if sets.len() == MAX_SETS || sets.iter().any(known) {
            continue;
        }
        let beside = real.clone().filter(|found| Rc::ptr_eq(&found.folder, &libcuda.folder));
        // The name decides the soname. One taken from the file could be any string at all.
        let members = beside.clone().filter(|found| catalog::is_member(&found.name, &version));
        let libraries: Vec<_> = members
            .map(|found| (catalog::usual_soname(&found.name), found.entry.clone()))
            .collect();
        let content = loader.reader.content(&libcuda.entry);
        let note = content.elf().and_then(|elf| elf.note.clone());
        let facts = DriverSet {
            id,
            cuda: note.as_ref().and_then(|note| note.cuda),
            note,
            has_jit: libraries.iter().any(|(soname, _)| soname == catalog::JIT),
            has_nvml: beside
                .into_iter()
                .any(|found| found.name == format!("libnvidia-ml.so.{version}")),
            version,
            ..DriverSet::default()
        };
        sets.push(ImageSet {
            facts,
            libraries,
            exports: content.elf().and_then(|elf| elf.exports.clone()),
        });
    }
    sets
}
