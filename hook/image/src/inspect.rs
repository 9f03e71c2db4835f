//! One look at a container, whatever node it is for.

use crate::driver::{self, DriverName};
use crate::loader::{Hit, Loader};
use crate::objects::{self, Loading};
use crate::{Error, Process, Reader, frameworks, program, python, toolkit};
use cudagate_formats::{ImagePath, catalog};
use cudagate_sdk::{Image, Link, Program, PythonEnv};
use serde::{Deserialize, Serialize};
use std::rc::Rc;

pub struct Inspection {
    pub facts: ImageFacts,
    /// The handles behind the facts, which apply needs.
    pub loader: Loader,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct ImageFacts {
    /// Without `driver_files`, which [`driver::files`] makes for each node.
    pub image: Image,
    pub driver_names: Vec<DriverName>,
    /// Where the engine binds host paths, with links resolved.
    pub mounts: Vec<ImagePath>,
}

pub fn inspect(
    reader: Rc<Reader>,
    process: &Process,
    mounts: &[ImagePath],
) -> Result<Inspection, Error> {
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

    // However much the rest took, the driver's files must be found, or they could not be covered.
    root.budget.renew();
    let driver_names = driver::names(&loader, &process, &homes, &mounts);
    let load = |name: &str| {
        let user = objects::driver_user(&closure, name).map(|loaded| &*loaded.object);
        Link { name: name.to_owned(), found: loader.find(name, user).as_ref().map(Hit::fact) }
    };
    let driver_loads = [catalog::LIBCUDA, catalog::JIT, catalog::NVML].map(load).into();
    if root.budget.is_spent() {
        reader.gap("the budget for finding driver libraries ran out".into());
    }
    root.check()?;
    let image = Image {
        libc: loader.libc,
        program,
        python: python.into(),
        driver_files: Vec::new(),
        driver_loads,
        toolkit: toolkit.into(),
        gaps: reader.take_gaps(),
    };
    tracing::debug!(program = image.program.as_ref().map(|program| &program.path), driver_files = driver_names.len(), gaps = ?image.gaps, "inspected the image");
    Ok(Inspection { facts: ImageFacts { image, driver_names, mounts }, loader })
}
