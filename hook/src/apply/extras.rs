//! The driver's programs, data files, firmware and sockets, where nothing else has provided them.

use super::bind::Access;
use super::mounter::Mounter;
use super::{Target, open_host};
use crate::catalog;
use crate::files::{self, Identity};
use crate::image::{Found, ImagePath};
use crate::plan::Plan;
use anyhow::{Context, Result};
use rustix::fs::{FileType, OFlags};
use std::path::Path;

pub fn provide(plan: &Plan, target: &Target<'_>, mounter: &mut Mounter<'_>) -> Result<()> {
    let files = &target.node.driver_files;
    let wanted = |table: &[(_, &str)], name: &str| {
        table
            .iter()
            .any(|(capability, known)| *known == name && target.capabilities.contains(capability))
    };
    for program in
        files.programs.iter().filter(|path| wanted(&catalog::PROGRAMS, files::name(path)))
    {
        provide_program(program, plan, target, mounter)
            .with_context(|| format!("cannot add {}", files::name(program)))?;
    }

    // A workload starts without these, so a place that cannot take one is no reason to stop it.
    for data in files.data.iter().filter(|data| wanted(&catalog::DATA, &data.destination)) {
        let destination = ImagePath::new(&data.destination);
        let taken =
            mounter.view.file(destination.as_bytes()).is_some_and(|entry| entry.stat.st_size > 0);
        if let Some(source) = open_host(&data.path, OFlags::empty()).ok().filter(|_| !taken) {
            _ = mounter.mount(&source, &destination, Access::ReadOnly);
        }
    }
    if let Some(firmware) = &files.firmware {
        let destination = ImagePath::new("/lib/firmware/nvidia").join(files::name(firmware));
        let is_free = match mounter.view.walk(mounter.view.top(), destination.as_bytes()) {
            Some(Found::Missing(folder, _)) => mounter.can_create_in(&folder),
            Some(Found::Folder(folder)) => mounter.view.list(&folder).names.is_empty(),
            _ => false,
        };
        if let Some(source) = open_host(firmware, OFlags::empty()).ok().filter(|_| is_free) {
            _ = mounter.mount(&source, &destination, Access::ReadOnly);
        }
    }
    for (_, path) in
        catalog::SOCKETS.iter().filter(|(capability, _)| target.capabilities.contains(capability))
    {
        // Anyone can put a link at /tmp/nvidia-mps.
        let Ok(source) = open_host(Path::new(path), OFlags::NOFOLLOW) else { continue };
        let kind = FileType::from_raw_mode(rustix::fs::fstat(&source)?.st_mode);
        // Their clients look under /var/run, which is a link to /run in all but the barest images.
        let destination = ImagePath::new(path.replace("/run/", "/var/run/"));
        let mounted = mounter
            .view
            .resolve(&destination)
            .is_some_and(|real| target.inspection.mounts.iter().any(|mount| real.is_within(mount)));
        if matches!(kind, FileType::Socket | FileType::Directory) && !mounted {
            _ = mounter.mount(&source, &destination, Access::Socket);
        }
    }
    Ok(())
}

/// No hook can change `PATH`, so the program needs a mount point in a folder that is on it.
fn provide_program(
    path: &Path,
    plan: &Plan,
    target: &Target<'_>,
    mounter: &mut Mounter<'_>,
) -> Result<()> {
    let Ok(source) = open_host(path, OFlags::empty()) else { return Ok(()) };
    let (name, reader) = (files::name(path), &target.inspection.loader.reader);
    let on_path =
        || target.process.path().filter_map(|folder| reader.root.folder(folder.as_bytes()));
    if let Some((folder, entry)) =
        on_path().find_map(|folder| reader.root.file_in(&folder, name).map(|entry| (folder, entry)))
    {
        let is_hosts = Identity::from(&rustix::fs::fstat(&source)?).is_same_file(&entry.identity());
        // A baked-in copy is another driver's. A script of that name is the image's business.
        let is_wrong = entry.stat.st_size == 0
            || (plan.driver().is_some() && !is_hosts && reader.content(&entry).elf().is_some());
        return if is_wrong { mounter.cover(&source, &folder.path.join(name)) } else { Ok(()) };
    }
    let usual = ImagePath::new("/usr/bin");
    let mut folders: Vec<_> =
        on_path().filter_map(|folder| mounter.view.folder(folder.path.as_bytes())).collect();
    folders.sort_by_key(|folder| folder.path != usual);
    let folder = match folders.iter().find(|folder| mounter.can_create_in(folder)) {
        Some(folder) => folder.path.clone(),
        // It will have to be mirrored.
        None => {
            let in_image = folders.iter().filter(|folder| {
                !target.inspection.mounts.iter().any(|mount| folder.path.is_within(mount))
            });
            in_image
                .min_by_key(|folder| mounter.view.list(folder).names.len())
                .map_or(usual, |folder| folder.path.clone())
        }
    };
    // An image with no folder to put it in has no shell to run it from either.
    _ = mounter.mount(&source, &folder.join(name), Access::ReadOnly);
    Ok(())
}
