//! The programs that the launch starts, as they are loaded.

use super::Gatherer;
use super::plugins::{Plugins, is_system_folder};
use crate::launch::{Entry, Run};
use crate::loader::{Loaded, Loader, Namespace};
use crate::objects::{self, Loading};
use crate::python::{self, Environment};
use crate::{ImageFile, Process};
use cudagate_formats::catalog;
use cudagate_sdk::{Component, ComponentKind, Link, Object, Reach, Role};
use std::rc::Rc;

pub struct Started<'a> {
    pub run: &'a Run,
    pub loader: Loader,
    pub closure: Vec<Loaded>,
    pub namespace: Namespace,
    pub objects: Vec<Object>,
    /// Where it imports from, if it is Python or has Python built in.
    pub environment: Option<Environment>,
    pub(crate) plugins: Plugins,
}

impl<'a> Started<'a> {
    pub fn new(main: &Loader, run: &'a Run) -> Self {
        let process = &run.processes[0];
        let (loader, mut namespace) =
            (main.for_program(process, run.executable.clone()), Namespace::new());
        let closure = loader
            .program
            .clone()
            .map(|program| loader.closure_in(program, &mut namespace, false))
            .unwrap_or_default();
        let bind_now = process.env.get("LD_BIND_NOW").is_some_and(|value| !value.is_empty());
        let mut objects = objects::describe(&loader, &closure, Loading::Program { bind_now });
        add_arguments(&loader, run, &mut objects);
        let has_python =
            run.python.is_some() || namespace.keys().any(|name| name.starts_with("libpython3"));
        let interpreter = run.python.as_ref().map(|_| &run.invoked);
        let environments =
            has_python.then(|| python::environments(&main.reader.root, process, interpreter, 1));
        let environment = environments.into_iter().flatten().next();
        let plugins = Plugins::of(&loader, run, &closure, environment.is_some());
        Self { run, loader, closure, namespace, objects, environment, plugins }
    }

    pub fn process(&self) -> &Process {
        &self.run.processes[0]
    }

    pub fn is_optional(&self) -> bool {
        self.run.is_tolerated && !self.run.is_certain
    }

    /// The last steps that lead to it.
    fn steps_before(&self) -> Vec<String> {
        self.run.chain.iter().rev().take(12).rev().cloned().collect()
    }

    /// The steps to it, and itself.
    pub fn chain(&self) -> Vec<String> {
        let entry = match &self.run.python {
            Some(Entry::Script(path)) => format!(" {path}"),
            Some(Entry::Module(name)) => {
                format!(" -m {}", cudagate_formats::text::shorten(name, 200))
            }
            Some(Entry::Code(_)) => " -c".into(),
            _ => String::new(),
        };
        let before = self.steps_before().into_iter();
        before.chain([format!("{}{entry}", self.run.invoked)]).collect()
    }
}

/// A program that calls `dlopen` may open the libraries that its arguments name.
fn add_arguments(loader: &Loader, run: &Run, objects: &mut Vec<Object>) {
    let Some(program) = loader
        .program
        .as_deref()
        .filter(|program| program.elf().is_some_and(|elf| !elf.opens_nothing))
    else {
        return;
    };
    let is_plain =
        |word: &&String| catalog::is_cuda_library(word) && word.len() < 64 && !word.contains('/');
    for name in run.processes[0].args.iter().filter(is_plain).take(8) {
        if objects.first().is_none_or(|object| object.role != Role::Main) {
            objects.insert(
                0,
                Object {
                    path: program.entry.path.to_string(),
                    role: Role::Main,
                    ..Object::default()
                },
            );
        }
        if !objects[0].uses(name) {
            let found = loader.find(name, Some(program)).map(|hit| hit.fact());
            objects[0].opens.push(Link { name: name.clone(), found, ..Link::default() });
        }
    }
}

impl Gatherer<'_> {
    pub(super) fn add_started(&mut self, loose: &[Rc<ImageFile>]) {
        for started in self.started {
            let (run, name) = (started.run, started.run.executable.path.to_string());
            let component = Component {
                package: self.packages.owner(&run.executable.path).cloned(),
                name,
                kind: ComponentKind::Program,
                reach: if run.is_certain { Reach::Certain } else { Reach::Possible },
                optional: started.is_optional(),
                chain: started.steps_before(),
                needs: Vec::new(),
                objects: started.objects.clone(),
            };
            // A program with no GPU work of its own that starts others is a launcher of some kind.
            let has_work = component.computes()
                || loose.iter().any(|file| {
                    started.plugins.may_open(&file.path) == Some(super::Chance::Likely)
                });
            let is_tool = !run.is_main
                && is_system_folder(&run.executable.path.parent())
                && !component.name.starts_with("/usr/local/");
            let spawns = self
                .loader
                .reader
                .content(&run.executable)
                .elf()
                .is_some_and(|elf| !elf.spawns_nothing);
            let is_monitor = component.objects.iter().any(|object| object.uses("libnvidia-ml.so"));
            if spawns && !has_work && !is_tool && !is_monitor && started.environment.is_none() {
                self.open.get_or_insert(format!("{} may start other programs", component.name));
            }
            if !component.objects.is_empty()
                && self.components.iter().all(|known| known.name != component.name)
                && self.has_room()
            {
                self.add(component);
            }
        }
    }
}
