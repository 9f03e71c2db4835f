//! The driver's programs, data files, firmware and sockets, where nothing else has provided them.

use super::bind::Access;
use super::mounter::Mounter;
use super::{Target, open_host};
use crate::error::{Context, Result};
use cudagate_formats::{ImagePath, catalog};
use cudagate_image::Found;
use cudagate_judge::plan::Plan;
use cudagate_node::kernel;
use cudagate_sdk::{Capability, Finding};
use cudagate_system::files::{self, Identity};
use rustix::fs::{FileType, OFlags};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

/// Returns a warning if some tool is not on `PATH`.
pub fn provide(
    plan: &Plan,
    target: &Target<'_>,
    uses: super::uses::Uses,
    mounter: &mut Mounter<'_>,
) -> Result<Vec<Finding>> {
    let files = &target.node.driver_files;
    let wanted = |table: &[(_, &str)], name: &str| {
        table
            .iter()
            .any(|(capability, known)| *known == name && target.capabilities.contains(capability))
    };
    let (spare, mut off_path) = (mounter.work_path.join("bin"), Vec::new());
    for program in
        files.programs.iter().filter(|path| wanted(&catalog::PROGRAMS, files::name(path)))
    {
        let Ok(source) = open_host(program, OFlags::empty()) else { continue };
        let name = files::name(program);
        if !provide_program(name, &source, plan, target, mounter)
            .with_context(|| format!("cannot add {name}"))?
        {
            mounter.mount(&source, &spare.join(name), Access::ReadOnly)?;
            off_path.push(name);
        }
    }

    // A workload starts without these, so a place that cannot take one is no reason to stop it.
    let is_for_graphics = |path: &str| catalog::DATA.contains(&(Capability::Graphics, path));
    let data =
        files.data.iter().filter(|data| uses.graphics || !is_for_graphics(&data.destination));
    for data in data.filter(|data| wanted(&catalog::DATA, &data.destination)) {
        if let Some(destination) = place_for(&data.destination, target, mounter)
            && let Ok(source) = open_host(&data.path, OFlags::empty())
        {
            _ = mounter.mount(&source, &destination, Access::ReadOnly);
        }
    }
    if let Some(firmware) = &files.firmware {
        let destination = ImagePath::new("/lib/firmware/nvidia").join(files::name(firmware));
        let is_free = match mounter.view.walk(mounter.view.top(), destination.as_bytes()) {
            Ok(Found::Missing(folder, _)) => mounter.can_create_in(&folder),
            Ok(Found::Folder(folder)) => mounter.view.list(&folder).names.is_empty(),
            _ => false,
        };
        if let Some(source) = open_host(firmware, OFlags::empty()).ok().filter(|_| is_free) {
            _ = mounter.mount(&source, &destination, Access::ReadOnly);
        }
    }
    for (_, path) in
        catalog::SOCKETS.iter().filter(|(capability, _)| target.capabilities.contains(capability))
    {
        // Their clients look under /var/run, which is a link to /run in all but the barest images.
        let var_run = path.replace("/run/", "/var/run/");
        let places = files.places(path).rev().chain(files.places(&var_run).rev());
        share(
            places,
            &var_run,
            &[FileType::Socket, FileType::Directory],
            Access::Socket,
            target,
            mounter,
        );
    }
    if target.container.process.env.get(catalog::GDS_VARIABLE) == Some("enabled")
        && target.devices().iter().any(|node| node.path.starts_with("/dev/nvidia-fs"))
    {
        for (path, kind) in
            [("/run/udev", FileType::Directory), ("/etc/cufile.json", FileType::RegularFile)]
        {
            let places = files.places(path).rev().filter_map(|place| place.canonicalize().ok());
            share(places, path, &[kind], Access::ReadOnly, target, mounter);
        }
    }
    if let Some(parameters) = kernel::parameters_for_containers() {
        _ = mounter.mask(&ImagePath::new(kernel::PARAMETERS), parameters.as_bytes());
    }

    // An image with no shell has nothing to run a tool from.
    let has_shell = || mounter.view.file("/bin/sh").is_some();
    let warning = (!off_path.is_empty() && has_shell()).then(|| {
        cudagate_judge::plan::OwnCode::ToolNotOnPath
            .warn(format!(
                "no folder on PATH can take {}, as when /usr is a volume",
                off_path.join(", ")
            ))
            .fix(format!("add {spare} to PATH"))
    });
    Ok(Vec::from_iter(warning))
}

/// Mounts the first of `places` that is of one of `kinds`, unless the engine has mounted something there.
fn share(
    mut places: impl Iterator<Item = PathBuf>,
    destination: &str,
    kinds: &[FileType],
    access: Access,
    target: &Target<'_>,
    mounter: &mut Mounter<'_>,
) {
    let is_of_kind = |source: &OwnedFd| {
        rustix::fs::fstat(source)
            .is_ok_and(|stat| kinds.contains(&FileType::from_raw_mode(stat.st_mode)))
    };
    // Anyone can put a link at /tmp/nvidia-mps.
    let Some(source) =
        places.find_map(|place| open_host(&place, OFlags::NOFOLLOW).ok().filter(is_of_kind))
    else {
        return;
    };
    let destination = ImagePath::new(destination);
    let real = mounter.view.resolve(&destination);
    if !real.is_some_and(|real| {
        target.inspection.facts.mounts.iter().any(|mount| real.is_within(mount))
    }) {
        _ = mounter.mount(&source, &destination, access);
    }
}

/// Where a data file goes, unless the container has it. Vulkan reads both `/usr/share` and `/etc`,
/// where NVIDIA's toolkit mounts its files, and would list each GPU twice if both had them.
fn place_for(usual: &str, target: &Target<'_>, mounter: &Mounter<'_>) -> Option<ImagePath> {
    let is_taken = |path: &str| mounter.view.file(path).is_some_and(|entry| entry.size() > 0);
    let in_etc = usual.strip_prefix("/usr/share/vulkan/").map(|tail| format!("/etc/vulkan/{tail}"));
    let lists = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"]
        .map(|name| target.container.process.env.get(name).unwrap_or(""));
    let is_named = |path: &str| lists.iter().any(|list| list.split(':').any(|named| named == path));
    let place = match in_etc.as_deref() {
        Some(in_etc) if is_named(in_etc) => in_etc,
        Some(in_etc) if is_taken(in_etc) && !is_named(usual) => return None,
        _ => usual,
    };
    (!is_taken(place)).then(|| ImagePath::new(place))
}

/// Returns whether the program is on `PATH` now.
///
/// No hook can change `PATH`, so the program needs a mount point in a folder that is on it.
fn provide_program(
    name: &str,
    source: &OwnedFd,
    plan: &Plan,
    target: &Target<'_>,
    mounter: &mut Mounter<'_>,
) -> Result<bool> {
    let reader = &target.inspection.loader.reader;
    let on_path = || {
        target.container.process.path().filter_map(|folder| reader.root.folder(folder.as_bytes()))
    };
    if let Some((folder, entry)) =
        on_path().find_map(|folder| reader.root.file_in(&folder, name).map(|entry| (folder, entry)))
    {
        let is_hosts = Identity::from(&rustix::fs::fstat(source)?).is_same_file(&entry.identity());
        // A baked-in copy is another driver's. A script of that name is the image's business.
        let is_wrong = entry.size() == 0
            || (plan.driver().is_some() && !is_hosts && reader.content(&entry).elf().is_some());
        if is_wrong {
            mounter.cover(source, &folder.path.join(name))?;
        }
        return Ok(true);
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
                !target.inspection.facts.mounts.iter().any(|mount| folder.path.is_within(mount))
            });
            in_image
                .min_by_key(|folder| mounter.view.list(folder).names.len())
                .map_or(usual, |folder| folder.path.clone())
        }
    };
    Ok(mounter.mount(source, &folder.join(name), Access::ReadOnly).is_ok())
}
