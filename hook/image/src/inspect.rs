//! One look at a container, whatever node it is for.

use crate::driver::{self, DriverName};
use crate::loader::Loader;
use crate::study::{Question, Study};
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
    let question = Question { loader: &loader, launch: &launch, process, mounts: &mounts };
    let Study { mut image, homes, searched, .. } = question.answer()?;

    // However much the rest took, the driver's files must be found, or they could not be covered.
    root.budget.renew();
    let searched: Vec<_> = searched.iter().map(ToString::to_string).collect();
    loader.note_search_path(searched.iter().map(String::as_str));
    launch.library_paths.iter().for_each(|list| loader.note_search_path(list.split(':')));
    let driver_names = driver::names(&loader, process, &homes, &mounts);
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
