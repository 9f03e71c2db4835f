//! Shared toolkit libraries.

use crate::Settings;
use cudagate_sdk::{Action, Decision, Finding, Input, Layout, Route, ToolkitDir, ToolkitLibrary};

/// The first few names, for a one-line message.
fn some_of(names: &[&str]) -> String {
    match names.split_at_checked(3) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}

/// The distinct files that could serve for a name. Of folders that lead to the same file, one
/// that clashes with nothing is preferred.
fn copies<'a>(input: &'a Input, name: &str) -> Vec<(&'a ToolkitDir, &'a ToolkitLibrary)> {
    let mut all: Vec<_> = (input.image.toolkit.iter())
        .filter_map(|dir| Some((dir, dir.libraries.iter().find(|library| library.name == name)?)))
        .collect();
    if all.len() > 1 {
        all.sort_by_cached_key(|(dir, library)| (dir.file_of(library), dir.clashes.len()));
        all.dedup_by_key(|(dir, library)| dir.file_of(library));
    }
    all
}

pub fn unfindable(input: &Input, settings: &Settings, decision: &mut Decision) {
    let mut ambiguous: Vec<&str> = Vec::new();
    for dir in &input.image.toolkit {
        let (mut only_here, mut contested) = (Vec::new(), false);
        for library in dir.libraries.iter().filter(|library| library.found.is_none()) {
            match copies(input, &library.name).as_slice() {
                [(only, _)] if only.path == dir.path => only_here.push(library.name.as_str()),
                [_] => {}
                _ => {
                    contested = true;
                    if !ambiguous.contains(&library.name.as_str()) {
                        ambiguous.push(&library.name);
                    }
                }
            }
        }
        if only_here.is_empty() {
            continue;
        }
        let (names, path) = (some_of(&only_here), &dir.path);
        let clashes: Vec<_> = dir.clashes.iter().map(String::as_str).collect();
        let obstacle = if !clashes.is_empty() {
            format!("it also holds other copies of {}", some_of(&clashes))
        } else if contested {
            "that would also pick one of two copies of another library".into()
        } else if !settings.add_folders {
            "add-folders is off".into()
        } else {
            decision.act(Action::library_path(path));
            decision.report(Finding::info(
                "library-folder-added",
                format!("added {path}, where the loader could not find {names}"),
            ));
            continue;
        };
        let message = format!(
            "the loader cannot find {names} in {path}, which is not added because {obstacle}"
        );
        decision.report(
            Finding::warn("library-not-findable", message)
                .fix("put the folder on the library path in the image"),
        );
    }
    if let Some(name) = ambiguous.first() {
        let files = |name| {
            copies(input, name)
                .iter()
                .map(|(dir, library)| dir.file_of(library))
                .collect::<Vec<_>>()
                .join(" and ")
        };
        let message =
            format!("the loader cannot find {name}, and there is more than one: {}", files(name));
        let rest = ambiguous.iter().skip(1).take(20).map(|name| format!("also {}", files(name)));
        decision.report(
            Finding::warn("library-ambiguous", message)
                .fix("remove one, or put the right folder on the library path")
                .details(rest),
        );
    }
}

/// A wheel's library that loses to another copy, so that the wheel's other libraries meet a
/// version they were not built for.
pub fn mixed(input: &Input) -> Option<Finding> {
    let wheels =
        input.image.toolkit.iter().filter(|dir| dir.layout == Layout::Wheel && !dir.inactive);
    let mut lines = wheels
        .flat_map(|dir| dir.libraries.iter().map(move |library| (dir, library)))
        .filter_map(|(dir, library)| {
            let links = input.image.objects().flat_map(|object| &object.links);
            let linked = links
                .filter(|link| link.name == library.name)
                .filter_map(|link| link.found.as_ref());
            // Of the routes of a bare name, only LD_LIBRARY_PATH beats a wheel's own DT_RUNPATH.
            let bare = library.found.iter().filter(|found| found.route == Route::LibraryPath);
            let own = dir.file_of(library);
            let rival = linked.chain(bare).find(|found| found.path != own)?;
            Some(format!(
                "{} is found through {}, ahead of the wheel's {own}",
                rival.path, rival.route
            ))
        });
    let first = lines.next()?;
    Some(
        Finding::warn("library-mixed", first)
            .fix("take the other copy off the library path, or match its version to the wheel's")
            .details(lines.take(20)),
    )
}

/// A library that the program links and the image does not have. This is no refusal, because a
/// later policy may mount it.
pub fn absent(input: &Input) -> Option<Finding> {
    let program = input.image.program.as_ref()?;
    let is_driver = |name: &str| name.starts_with("libcuda.so") || name.starts_with("libnvidia-");
    let links = program.objects.iter().flat_map(|object| &object.links);
    let link = links.into_iter().find(|link| {
        link.found.is_none() && !is_driver(&link.name) && copies(input, &link.name).is_empty()
    })?;
    let stem = link.name.split_inclusive(".so").next().unwrap_or(&link.name);
    let libraries = input
        .image
        .toolkit
        .iter()
        .flat_map(|dir| dir.libraries.iter().map(move |library| (dir, library)));
    let mut others = libraries.filter(|(_, library)| library.name.starts_with(stem));
    let other = others.next().map(|(dir, library)| {
        format!("; {} is another major and cannot stand in", dir.file_of(library))
    });
    let message = format!(
        "{} links {}, which is not in the image{}",
        program.path,
        link.name,
        other.unwrap_or_default()
    );
    Some(
        Finding::warn("library-missing", message)
            .fix("install it in the image, or mount the site's toolkit with a rule"),
    )
}
