//! Reads a container's files, which are hostile, into facts.

mod answers;
mod backing;
mod budget;
mod commands;
pub mod driver;
mod frameworks;
pub mod ldconf;
pub mod loader;
mod objects;
mod path;
mod program;
mod python;
mod reader;
mod root;
mod shelves;
mod toolkit;

pub use commands::command_names;
pub use path::ImagePath;
pub use reader::Reader;
pub use root::{Entry, Folder, Found, ImageRoot};

use crate::catalog;
use crate::container::Process;
use crate::host::Node;
use cudagate_sdk::{Image, Link, Program, PythonEnv};
use driver::{DriverName, ImageSet};
use loader::{Hit, Loader};
use objects::Loading;
use std::rc::Rc;

/// The facts, and the handles behind them that apply needs.
pub struct Inspection {
    pub facts: Image,
    pub sets: Vec<ImageSet>,
    pub driver_names: Vec<DriverName>,
    pub loader: Loader,
    /// Where the engine binds host paths, with links resolved.
    pub mounts: Vec<ImagePath>,
}

pub fn inspect(
    reader: Rc<Reader>,
    process: &Process,
    mounts: &[ImagePath],
    node: &Node,
) -> Inspection {
    let (root, mut process) = (&reader.root, process.clone());
    root.budget.renew();
    let mounts: Vec<_> = mounts.iter().filter_map(|mount| root.resolve(mount)).collect();
    let entry_point = program::resolve(&reader, &mut process);
    let loader = Loader::new(
        reader.clone(),
        &process,
        entry_point.as_ref().map(|entry| entry.executable.clone()),
    );
    let environments = python::environments(root, &process, entry_point.as_ref());
    let homes = toolkit::homes(root, &process, &environments);

    let mut closure =
        loader.program.clone().map(|program| loader.closure(program)).unwrap_or_default();
    let bind_now = process.env.get("LD_BIND_NOW").is_some_and(|value| !value.is_empty());
    let program = entry_point.map(|entry| Program {
        path: entry.executable.path.to_string(),
        kind: entry.kind,
        objects: objects::describe(&loader, &closure, Loading::Program { bind_now }),
    });
    let mut python = Vec::new();
    for environment in &environments {
        let (frameworks, first) = frameworks::find(&loader, environment);
        if environment.active
            && !first.is_empty()
            && program.as_ref().is_some_and(|program| program.objects.is_empty())
        {
            closure = first;
        }
        python.push(PythonEnv {
            prefix: environment.prefix.path.to_string(),
            active: environment.active,
            frameworks,
        });
    }
    let toolkit = toolkit::describe(&loader, &homes);
    if root.budget.is_spent() {
        reader.gap("the budget for reading the image ran out".into());
    }

    // However slow the rest was, the driver's files must be found, or they could not be covered.
    root.budget.renew();
    let driver_names = driver::names(&loader, &process, &homes, &mounts, node);
    let load = |name: &str| {
        let user = objects::driver_user(&closure, name).map(|loaded| &*loaded.object);
        Link { name: name.to_owned(), found: loader.find(name, user).as_ref().map(Hit::fact) }
    };
    let driver_loads = [catalog::LIBCUDA, catalog::JIT, catalog::NVML].map(load).into();
    if root.budget.is_spent() {
        reader.gap("the budget for finding driver libraries ran out".into());
    }
    let facts = Image {
        libc: loader.libc,
        program,
        python: python.into(),
        driver_files: driver::files(&driver_names),
        driver_loads,
        toolkit: toolkit.into(),
        gaps: reader.take_gaps(),
    };
    Inspection { facts, sets: driver::sets(&loader, &driver_names), driver_names, loader, mounts }
}
