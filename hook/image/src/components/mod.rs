//! Groups the image's GPU files into components, and says how sure it is that each will run.

mod groups;
mod imports;
mod plugins;
mod programs;

pub use programs::Started;

use crate::ImageFile;
use crate::index::Index;
use crate::launch::Launch;
use crate::loader::{Loader, Namespace};
use crate::objects::{self, Loading};
use crate::packages::Packages;
use cudagate_formats::ImagePath;
use cudagate_sdk::{Component, ComponentKind, LaunchKind, Object, Reach};
use plugins::Chance;
use std::collections::BTreeSet;
use std::rc::Rc;

const MAX_COMPONENTS: usize = 256;
/// In all the components that may run. Policies parse them on every start.
const MAX_OBJECTS: usize = 768;
const MAX_IMPORTS: usize = 16_384;
const MAX_UNREACHABLE_PATHS: usize = 8;

pub struct Gatherer<'a> {
    loader: &'a Loader,
    started: &'a [Started<'a>],
    packages: &'a Packages<'a>,
    /// Why anything in the image may run.
    open: Option<String>,
    components: Vec<Component>,
    /// The files that belong to a component already.
    taken: BTreeSet<String>,
}

/// The launch and the components, as policies see them.
pub fn gather<'a>(
    loader: &'a Loader,
    launch: &Launch,
    started: &'a [Started<'a>],
    index: &Index,
    packages: &'a mut Packages<'_>,
) -> (cudagate_sdk::Launch, Vec<Component>) {
    let reader = &loader.reader;
    let files = index
        .files
        .iter()
        .filter_map(|path| reader.root.file(path.as_bytes()).filter(|file| file.path == *path));
    let files: Vec<_> = files.filter(|file| reader.content(file).elf().is_some()).collect();
    let outside =
        files.iter().map(|file| &file.path).filter(|path| packages.site_of(path).is_none());
    packages.find_owners(&outside.cloned().collect::<Vec<_>>());
    let packages = &*packages;

    let mut gatherer = Gatherer {
        loader,
        started,
        packages,
        open: launch.open.clone(),
        components: Vec::new(),
        taken: BTreeSet::new(),
    };
    let (groups, loose) = gatherer.group(files);
    gatherer.add_started(&loose);
    let entries: Vec<_> =
        started.iter().map(|started| imports::Imports::of(&gatherer, started)).collect();
    gatherer.open = gatherer
        .open
        .take()
        .or_else(|| entries.iter().flatten().find_map(|imports| imports.open.clone()));
    gatherer.add_groups(groups, &entries);
    gatherer.add_loose(loose);

    let Gatherer { open, mut components, .. } = gatherer;
    components.sort_by_key(|component| {
        (component.reach != Reach::Certain, component.reach == Reach::Unreachable)
    });
    components.truncate(MAX_COMPONENTS);
    let kind = match open {
        Some(_) => LaunchKind::Open,
        None if started.iter().any(|started| started.environment.is_some()) => LaunchKind::Python,
        None => LaunchKind::Closed,
    };
    let mut programs: Vec<_> =
        launch.runs.iter().map(|run| run.executable.path.to_string()).collect();
    programs.dedup();
    (
        cudagate_sdk::Launch {
            kind,
            reason: open,
            programs,
            opens_any: started
                .iter()
                .any(|started| started.run.is_main && started.plugins.opens_any),
        },
        components,
    )
}

fn paths_only<'a>(files: impl Iterator<Item = &'a Rc<ImageFile>>) -> Vec<Object> {
    files
        .take(MAX_UNREACHABLE_PATHS)
        .map(|file| Object { path: file.path.to_string(), ..Object::default() })
        .collect()
}

impl Gatherer<'_> {
    /// Whether there is room for more code that may run.
    fn has_room(&self) -> bool {
        let reachable =
            || self.components.iter().filter(|component| component.reach != Reach::Unreachable);
        let objects = || reachable().flat_map(|component| &component.objects);
        let imports: usize = objects().map(|object| object.imports.all().count()).sum();
        let has_room = reachable().count() < MAX_COMPONENTS
            && objects().count() < MAX_OBJECTS
            && imports < MAX_IMPORTS;
        if !has_room {
            self.loader.reader.gap("there are too many GPU files to list".into());
        }
        has_room && self.loader.reader.root.budget.proceed()
    }

    fn add(&mut self, component: Component) {
        if component.reach != Reach::Unreachable {
            self.taken.extend(component.objects.iter().map(|object| object.path.clone()));
        }
        self.components.push(component);
    }

    /// Describes a library that is opened in a process, with what it newly brings in.
    fn open_in(loader: &Loader, namespace: &mut Namespace, file: &Rc<ImageFile>) -> Vec<Object> {
        let Some(folder) = file.folder() else { return Vec::new() };
        let closure = loader.closure_in(
            loader.load(file.clone(), &folder, loader.program.clone()),
            namespace,
            true,
        );
        objects::describe(loader, &closure, Loading::Module)
    }

    fn is_program(&self, file: &ImageFile) -> bool {
        !file.path.name().contains(".so")
            && self
                .loader
                .reader
                .content(file)
                .elf()
                .is_some_and(|elf| elf.soname.is_none() && file.stat.is_executable)
    }

    /// The programs and libraries that are in no package's component.
    fn add_loose(&mut self, mut files: Vec<Rc<ImageFile>>) {
        // What links a library comes first, so that the library is taken as a part of it.
        let linked: BTreeSet<_> = files
            .iter()
            .flat_map(|file| self.needed(file))
            .map(|name| cudagate_formats::catalog::stem(&name).to_owned())
            .collect();
        files
            .sort_by_key(|file| linked.contains(cudagate_formats::catalog::stem(file.path.name())));
        for file in files {
            let name = file.path.to_string();
            if self.taken.contains(&name) || self.components.len() >= 2 * MAX_COMPONENTS {
                continue;
            }
            let kind =
                if self.is_program(&file) { ComponentKind::Program } else { ComponentKind::Plugin };
            let package = self.packages.owner(&file.path).cloned();
            let mut component = Component {
                name,
                kind,
                package,
                reach: Reach::Unreachable,
                objects: paths_only([&file].into_iter()),
                ..Component::default()
            };
            let opener = self.opener_of(&file.path).filter(|_| kind == ComponentKind::Plugin);
            if (opener.is_some() || self.open.is_some()) && self.has_room() {
                component.reach = Reach::Possible;
                component.objects = match opener {
                    Some((started, chance)) => {
                        (component.optional, component.chain) =
                            (chance == Chance::Remote || started.is_optional(), started.chain());
                        Self::open_in(&started.loader, &mut started.namespace.clone(), &file)
                    }
                    None if kind == ComponentKind::Program => self.describe_program(file),
                    None => Self::open_in(self.loader, &mut Namespace::new(), &file),
                };
            }
            if !component.objects.is_empty() {
                self.add(component);
            }
        }
    }

    fn describe_program(&self, file: Rc<ImageFile>) -> Vec<Object> {
        let Some(folder) = file.folder() else { return Vec::new() };
        let closure = self.loader.closure(self.loader.load(file, &folder, None));
        objects::describe(self.loader, &closure, Loading::Program { bind_now: false })
    }

    /// The program that is likeliest to open a library.
    fn opener_of(&self, path: &ImagePath) -> Option<(&Started<'_>, Chance)> {
        let openers = self
            .started
            .iter()
            .filter_map(|started| Some((started, started.plugins.may_open(path)?)));
        openers.min_by_key(|(started, chance)| (*chance, started.is_optional()))
    }
}
