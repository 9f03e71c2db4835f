//! One look at a container, whatever node it is for.

use crate::driver::{self, DriverName};
use crate::loader::Loader;
use crate::study::{Question, Study};
use crate::tree::Layers;
use crate::{Error, Process, Reader, launch};
use cudagate_formats::ImagePath;
use cudagate_sdk::Image;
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
    /// The file names of the commands that the container runs.
    pub commands: Vec<String>,
    /// Where the engine binds host paths, with links resolved.
    pub mounts: Vec<ImagePath>,
}

/// The facts without the handles, which lets those of an index come from the cache.
pub fn facts(
    reader: &Rc<Reader>,
    process: &Process,
    mounts: &[ImagePath],
) -> Result<ImageFacts, Error> {
    let make = || inspect(reader.clone(), process, mounts).map(|inspection| inspection.facts);
    reader.by_digest(&format!("facts {process:?} {mounts:?}"), make)
}

pub fn inspect(
    reader: Rc<Reader>,
    process: &Process,
    mounts: &[ImagePath],
) -> Result<Inspection, Error> {
    let root = &reader.root;
    root.budget.renew();
    let mounts: Vec<_> = mounts.iter().filter_map(|mount| root.resolve(mount)).collect();
    let launch = launch::follow(&reader, process);
    root.budget.renew();
    let (process, executable) = match launch.primary() {
        Some(run) => (&run.processes[0], Some(&run.executable)),
        None => (process, launch.shell.as_ref().or(launch.runs.first().map(|run| &run.executable))),
    };
    let loader = Loader::new(reader.clone(), process, executable.cloned());
    let layers = root.tree.layers();
    let layers_digest = layers.as_ref().and_then(Layers::digest);
    let layers_digest = layers_digest.as_deref();
    let question =
        Question { loader: &loader, launch: &launch, process, mounts: &mounts, layers_digest };
    let Study { mut image, homes, searched, .. } = question.answer(layers)?;

    // However much the rest took, the driver's files must be found, or they could not be covered.
    root.budget.renew();
    let searched: Vec<_> = searched.iter().map(ToString::to_string).collect();
    loader.note_search_path(searched.iter().map(String::as_str));
    launch.library_paths.iter().for_each(|list| loader.note_search_path(list.split(':')));
    let driver_names = driver::names(&loader, process, &homes, &mounts, layers_digest);
    if root.budget.is_spent() {
        reader.gap("the budget for finding driver libraries ran out".into());
    }
    root.check()?;
    let later: Vec<_> =
        reader.take_gaps().into_iter().filter(|gap| !image.gaps.contains(gap)).collect();
    image.gaps.extend(later);
    tracing::debug!(program = image.program.as_ref().map(|program| &program.path), driver_files = driver_names.len(), gaps = ?image.gaps, "inspected the image");
    Ok(Inspection {
        facts: ImageFacts { image, driver_names, commands: launch.names, mounts },
        loader,
    })
}
