//! What a Python entry point is sure to import. All else that it could import stays possible.

use super::groups::Group;
use super::{Gatherer, Started};
use crate::ImageRoot;
use crate::launch::Entry;
use crate::packages::Packages;
use cudagate_formats::ImagePath;
use cudagate_formats::python::{self, Source};
use cudagate_sdk::{Component, Reach};
use std::collections::BTreeMap;

const MAX_SOURCES: usize = 64;
const MAX_SOURCE: usize = 256 << 10;
const MAX_REQUIRED: usize = 512;
/// The parts of Python that run no code of the user's.
const INERT: [&str; 24] = [
    "sys",
    "os",
    "time",
    "json",
    "re",
    "math",
    "http",
    "socket",
    "pathlib",
    "argparse",
    "logging",
    "platform",
    "datetime",
    "urllib",
    "random",
    "typing",
    "signal",
    "shutil",
    "subprocess",
    "pip",
    "venv",
    "ensurepip",
    "compileall",
    "__future__",
];

pub struct Imports {
    /// `sys.path`
    pub path: Vec<ImagePath>,
    /// The top-level module, or the name of the script in `bin`, that is the entry point.
    entry: Option<String>,
    /// The top-level modules that the entry point's own files import, each with whether that is sure.
    modules: BTreeMap<String, bool>,
    /// Whether those files may load more than they name.
    is_dynamic: bool,
    /// Whether it uses nothing but plain parts of Python.
    pub is_inert: bool,
    /// Why it leaves the launch open.
    pub open: Option<String>,
}

fn read(root: &ImageRoot, path: &ImagePath) -> Option<Source> {
    let file = root.file(path.as_bytes())?;
    let mut source = python::read(&String::from_utf8_lossy(&root.read(&file, MAX_SOURCE)?));
    source.is_dynamic |= file.size() > MAX_SOURCE as u64;
    Some(source)
}

fn top(module: &str) -> &str {
    module.split('.').next().unwrap_or(module)
}

impl Imports {
    pub fn of(gatherer: &Gatherer<'_>, started: &Started<'_>) -> Option<Self> {
        let (root, environment) = (&gatherer.loader.reader.root, started.environment.as_ref()?);
        let entry = started.run.python.as_ref().unwrap_or(&Entry::Unknown);
        let here = match entry {
            Entry::Script(path) => root.resolve(path).map(|path| path.parent()),
            _ => started.process().resolve(".").and_then(|path| root.resolve(&path)),
        };
        let path = here
            .iter()
            .cloned()
            .chain(environment.sites.iter().map(|site| site.path.clone()))
            .collect();
        let mut imports = Self {
            path,
            entry: None,
            modules: BTreeMap::new(),
            is_dynamic: false,
            is_inert: false,
            open: None,
        };
        let first = match entry {
            Entry::Script(script) => {
                let source = read(root, script);
                if script.parent().name() == "bin" {
                    let mut imported = source
                        .iter()
                        .flat_map(|source| &source.imports)
                        .map(|import| top(&import.module));
                    let own = imported.rfind(|module| !INERT.contains(module));
                    let is_console_script = source.as_ref().is_some_and(|source| {
                        source.imports.len() <= 3 && !script.name().ends_with(".py")
                    });
                    imports.entry =
                        is_console_script.then(|| own.unwrap_or(script.name()).to_owned());
                }
                source
            }
            Entry::Module(module) => {
                imports.entry = Some(top(module).to_owned());
                Some(python::read(&format!("import {module}\nimport {module}.__main__")))
            }
            Entry::Code(code) => Some(python::read(code)),
            Entry::Unknown => None,
        };
        let Some(first) = first.filter(|source| !source.is_empty) else { return Some(imports) };
        imports.follow(root, first, here.as_ref());
        let is_plain = imports.modules.keys().all(|module| INERT.contains(&module.as_str()));
        imports.is_inert = is_plain && !imports.is_dynamic;
        if is_plain && imports.is_dynamic && started.run.is_main {
            imports.open = Some(format!(
                "{} starts or loads other programs",
                started.chain().pop().unwrap_or_default()
            ));
        }
        Some(imports)
    }

    /// Reads the entry point, and the modules beside it that it imports.
    fn follow(&mut self, root: &ImageRoot, first: Source, here: Option<&ImagePath>) {
        let (mut sources, mut seen) = (vec![(first, here.cloned(), true)], Vec::new());
        while let Some((source, folder, is_sure)) = sources.pop() {
            self.is_dynamic |= source.is_dynamic;
            for import in source.imports {
                let (is_sure, name) =
                    (is_sure && import.is_unconditional, import.module.trim_start_matches('.'));
                let is_relative = name.len() < import.module.len();
                let base = if is_relative { folder.as_ref() } else { here };
                let stem = name.replace('.', "/");
                let files = [
                    format!("{}/__init__.py", top(name)),
                    format!("{stem}/__init__.py"),
                    format!("{stem}.py"),
                ];
                let own =
                    files.iter().filter_map(|file| Some(base?.join(file.trim_start_matches('/'))));
                let own: Vec<_> = own.filter(|path| root.file(path.as_bytes()).is_some()).collect();
                // `from . import NAME` and `from PACKAGE import MODULE` are not followed.
                self.is_dynamic |= is_relative && name.is_empty();
                if !is_relative
                    && (own.is_empty() || own.iter().any(|path| path.name() == "__init__.py"))
                {
                    *self.modules.entry(top(name).to_owned()).or_default() |= is_sure;
                }
                for path in own {
                    self.is_dynamic |= seen.len() == MAX_SOURCES;
                    if seen.len() < MAX_SOURCES && !seen.contains(&path) {
                        sources.extend(
                            read(root, &path).map(|source| (source, Some(path.parent()), is_sure)),
                        );
                        seen.push(path);
                    }
                }
            }
        }
    }

    /// The names of the components that the entry point cannot do without.
    pub fn certain(
        &self,
        packages: &Packages<'_>,
        groups: &[&Group],
        components: &[Component],
    ) -> Vec<String> {
        let computes = |name: &str| {
            components.iter().any(|component| {
                component.name == name
                    && component.reach != Reach::Unreachable
                    && component.computes()
            })
        };
        let holders = |module: &str| {
            let holds = |group: &&&Group| {
                group.modules.contains(module) || group.name == python::normal_name(module)
            };
            groups.iter().filter(holds).map(|group| group.name.clone()).collect::<Vec<_>>()
        };
        // Several packages may share a namespace, and then none of them is the entry point's.
        if let Some([only]) = self
            .entry
            .as_deref()
            .map(holders)
            .as_deref()
            .filter(|names| names.iter().all(|name| computes(name)))
        {
            return vec![only.clone()];
        }
        if self.is_dynamic || !groups.iter().any(|group| computes(&group.name)) {
            return Vec::new();
        }
        let sites: Vec<_> = self
            .path
            .iter()
            .filter_map(|path| packages.sites.iter().find(|site| site.folder.path == *path))
            .collect();
        let mut pending = Vec::new();
        for (module, is_sure) in
            self.modules.iter().filter(|(module, _)| !INERT.contains(&module.as_str()))
        {
            let is_installed =
                |site: &&&crate::packages::Site| packages.records.has_module(site, module);
            let owner = sites
                .iter()
                .filter(is_installed)
                .find_map(|site| site.owner(&packages.records, module));
            let names = holders(module);
            let is_sure = *is_sure && names.len() <= 1;
            pending.extend(
                names
                    .into_iter()
                    .chain(owner.map(|package| package.name.clone()))
                    .map(|name| (name, is_sure)),
            );
        }
        let mut reached = BTreeMap::<String, bool>::new();
        while let Some((name, is_sure)) = pending.pop() {
            if reached.len() == MAX_REQUIRED {
                return Vec::new();
            }
            if reached.get(&name) >= Some(&is_sure) {
                continue;
            }
            if let Some(required) =
                sites.iter().find_map(|site| site.requirements(&packages.records, &name))
            {
                pending.extend(
                    required
                        .into_iter()
                        .map(|(name, is_conditional)| (name, is_sure && !is_conditional)),
                );
            } else if !computes(&name) {
                continue;
            }
            reached.insert(name, is_sure);
        }
        // With two engines in reach, either may be there only for the CPU.
        let is_engine = |name: &String| {
            computes(name)
                && components
                    .iter()
                    .any(|component| component.name == *name && component.needs.is_empty())
        };
        match reached.into_iter().filter(|(name, _)| is_engine(name)).collect::<Vec<_>>()[..] {
            [(ref only, true)] => vec![only.clone()],
            _ => Vec::new(),
        }
    }
}
