//! Puts the choice, and what stands in its way, into words.

use crate::declared::Declared;
use crate::needs::Kind;
use crate::{Assessment, obstacle};
use cudagate_sdk::cuda::{Workload, releases};
use cudagate_sdk::{
    CudaVersion, DriverFileKind, DriverSet, Finding, Input, ProgramKind, Severity, Source,
    file_name,
};

/// The ways to get a release on this node.
fn remedy(input: &Input, needs: Option<CudaVersion>, set: &DriverSet) -> String {
    let rebuild = format!("use an image built for CUDA {}", set.provides());
    let Some(needs) = needs else {
        return format!("upgrade the driver, or {rebuild}");
    };
    let upgrade = match releases::lowest_driver(needs) {
        Some(driver) => format!("upgrade the driver to {driver} or newer"),
        None => format!("upgrade to a driver for CUDA {needs}"),
    };
    match &input.host.driver {
        Some(driver) if !input.gpus().any(|gpu| gpu.brand.is_consumer()) => format!(
            "{upgrade}, add a CUDA {needs} compat package that supports branch {} to compat-store, or {rebuild}",
            driver.major()
        ),
        _ => format!("{upgrade}, or {rebuild}"),
    }
}

/// Why each other set did not serve.
fn other_sets<'a>(input: &'a Input, chosen: &'a DriverSet) -> impl Iterator<Item = String> + 'a {
    let others =
        input.driver_sets.iter().filter(|set| set.id != chosen.id && set.id.source != Source::Host);
    others.map(|set| match obstacle(input, set) {
        Some(why) => format!("{set} in {} is unusable: {why}", set.id.path),
        None => format!("{set} in {} is usable", set.id.path),
    })
}

pub fn shortfalls(input: &Input, best: &Assessment<'_>) -> Vec<Finding> {
    let set = best.set;
    let declared = match &best.declared {
        Declared::Unmet { requirement, .. } => requirement.cuda_floor(),
        _ => None,
    };
    let mut findings = Vec::new();
    for (workload, all) in &best.short {
        let Some(worst) = all.iter().max_by_key(|shortfall| (shortfall.proven, shortfall.needs))
        else {
            continue;
        };
        let severity =
            if best.blocked && workload.entry { Severity::Reject } else { Severity::Warn };
        let (name, what) = (&workload.name, &worst.what);
        let (code, message) = match (worst.kind, worst.needs) {
            (Kind::Version, Some(needs)) => (
                "driver-too-old",
                format!("{name} {what} and needs CUDA {needs}, but the best on this node is {set}"),
            ),
            _ => ("missing-symbol", format!("{name} {what}, which {set} lacks")),
        };
        let fix = remedy(input, worst.needs.max(declared), set);
        findings
            .push(Finding::new(severity, code, message).fix(fix).details(other_sets(input, set)));
    }
    findings
}

pub fn declaration(input: &Input, best: &Assessment<'_>, lifted: bool) -> Option<Finding> {
    let set = best.set;
    let finding = match &best.declared {
        Declared::Met => return None,
        Declared::Relaxed { requirement, because } => {
            let group = requirement.first_group();
            let message = format!("the image declares {group} and gets {set}: {because}");
            let fix = remedy(input, requirement.cuda_floor(), set);
            return Some(Finding::warn("requirement-relaxed", message).fix(fix));
        }
        Declared::Invalid(text) => Finding::reject(
            "requirement-invalid",
            format!("invalid expression: {text}"),
        )
        .fix(
            "correct the variable; an atom is cuda, driver, arch or brand, an operator and a value",
        ),
        Declared::Unmet { requirement, gpu } => {
            let (variable, group) = (&requirement.variable, requirement.first_group());
            let declares = format!("the image declares {group} ({variable})");
            match requirement.cuda_floor().filter(|floor| *floor > set.provides()) {
                Some(floor) => Finding::reject(
                    "requirement-unmet",
                    format!("{declares}, but the best on this node is {set}"),
                )
                .fix(remedy(input, Some(floor), set)),
                None => {
                    let gpu = input.gpus().find(|candidate| Some(candidate.index) == *gpu);
                    let gpu = gpu
                        .map(|gpu| format!(" and {gpu} of brand {}", gpu.brand))
                        .unwrap_or_default();
                    let host = input.host_set().unwrap_or(set);
                    Finding::reject(
                        "requirement-unmet",
                        format!("{declares}, but this node has {host}{gpu}"),
                    )
                    .fix("run it on a node that meets the requirement")
                }
            }
            .details(other_sets(input, set))
        }
    };
    if lifted {
        let message = format!("{}; declarations are lifted", finding.message);
        return Some(Finding::info("requirement-lifted", message));
    }
    Some(finding)
}

/// Needs that could not be read.
pub fn unknowns(input: &Input, work: &[Workload<'_>]) -> Vec<Finding> {
    let image = &input.image;
    let mut findings = Vec::new();
    if let Some((first, rest)) = image.gaps.split_first() {
        let message = format!("the image was not inspected in full: {first}");
        findings.push(
            Finding::warn("inspection-incomplete", message)
                .fix("nothing, if it runs; otherwise shorten the library path or split the folder")
                .details(rest.iter().cloned()),
        );
    }
    if let Some(script) =
        image.program.as_ref().filter(|program| program.kind == ProgramKind::Script)
    {
        // With a declaration or a framework to go by, or no CUDA at all, there is little to fear.
        let declares = input.env("NVIDIA_REQUIRE_CUDA").or(input.env("CUDA_VERSION")).is_some();
        let blind = !declares && work.is_empty() && !image.toolkit.is_empty();
        let severity = if blind { Severity::Warn } else { Severity::Info };
        let message =
            format!("the entry point runs under {}, so what it needs is not known", script.path);
        findings.push(Finding::new(severity, "needs-unknown", message).fix(
            "declare the need in NVIDIA_REQUIRE_CUDA, or make the program itself the entry point",
        ));
    }
    findings
}

/// Which libcuda loads and why, and what would have loaded instead.
pub fn choice(input: &Input, set: &DriverSet, pinned: bool) -> Vec<Finding> {
    let why = match set.id.source {
        _ if pinned => "an earlier policy pinned it",
        Source::Image => "it suits this driver and these GPUs",
        Source::Site => "the host's driver is too old for the image",
        _ => "no compat set serves the image better",
    };
    let mut findings = vec![Finding::info("driver-selected", format!("libcuda is {set}: {why}"))];

    for other in input.driver_sets.iter().filter(|other| other.id.source == Source::Image) {
        if let Some(why) = obstacle(input, other) {
            let message = format!("{other} in {} is not used: {why}", other.id.path);
            findings.push(Finding::info("compat-unusable", message));
        }
    }
    for load in &input.image.driver_loads {
        let Some(found) = &load.found else { continue };
        let Some(file) = input.image.driver_files.iter().find(|file| file.path == found.path)
        else {
            continue;
        };
        let what = match file.kind {
            DriverFileKind::Host => continue,
            _ if set.id.source == Source::Image && file.version.as_ref() == Some(&set.version) => {
                continue;
            }
            DriverFileKind::Stub => "a linker stub",
            DriverFileKind::Empty => "an empty file",
            DriverFileKind::Library | DriverFileKind::Mounted => "another driver's",
            _ => "no library",
        };
        let (name, path, route) = (file_name(&load.name), &found.path, found.route);
        let message = format!("{name} would have been {path} ({what}), found through {route}");
        findings.push(Finding::info("driver-file-replaced", message));
    }
    findings
}
