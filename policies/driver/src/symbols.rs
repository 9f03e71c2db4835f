//! Imported driver and NVML symbols, against what a library exports.

use crate::needs::{Kind, Shortfall};
use cudagate_sdk::cuda::{Workload, releases};
use cudagate_sdk::{CudaVersion, Finding, Input, Object, Severity, file_name};

const ADDED: &str = include_str!("symbols.txt");

fn without_stream_suffix(symbol: &str) -> &str {
    symbol.strip_suffix("_ptsz").or(symbol.strip_suffix("_ptds")).unwrap_or(symbol)
}

/// Each symbol in the table with its release.
fn table() -> impl Iterator<Item = (CudaVersion, std::str::Split<'static, char>)> {
    ADDED.lines().filter_map(|line| {
        let (release, symbols) = line.split_once(' ')?;
        Some((release.parse().ok()?, symbols.split(' ')))
    })
}

fn added_in(symbol: &str) -> Option<CudaVersion> {
    let symbol = without_stream_suffix(symbol);
    table().find_map(|(release, mut symbols)| symbols.any(|s| s == symbol).then_some(release))
}

/// The workload's imports that begin with `prefix` and are missing: by `lacks` where the library
/// was at hand, and otherwise by the table.
pub fn missing(
    workload: &Workload<'_>,
    prefix: &str,
    lacks: Option<&[String]>,
    provides: CudaVersion,
) -> Option<Shortfall> {
    if workload.objects.iter().all(|object| object.imports.is_empty()) {
        return None;
    }
    let too_new: Vec<&str> = match lacks {
        Some(_) => Vec::new(),
        None => {
            table().filter(|(release, _)| *release > provides).flat_map(|(_, all)| all).collect()
        }
    };
    let is_missing = |symbol: &String| match lacks {
        Some(lacks) => lacks.contains(symbol),
        None => too_new.contains(&without_stream_suffix(symbol)),
    };
    let mut found: Vec<(bool, Option<CudaVersion>, &String, &Object)> = Vec::new();
    for object in workload.objects {
        for (eager, symbols) in [(true, &object.imports.eager), (false, &object.imports.lazy)] {
            let missing =
                symbols.iter().filter(|symbol| symbol.starts_with(prefix) && is_missing(symbol));
            // A name that no release is known to have may be another library's.
            let links_driver = object.links.iter().any(|link| {
                link.name.starts_with("libcuda.so") || link.name.starts_with("libnvidia-ml.so")
            });
            let dated = missing.map(|symbol| (eager, added_in(symbol), symbol, object));
            found.extend(dated.filter(|(_, added, ..)| added.is_some() || links_driver));
        }
    }
    let &(proven, added, symbol, object) =
        found.iter().max_by_key(|(eager, added, ..)| (*eager, *added))?;
    let mut what = format!("imports {symbol}");
    if let Some(added) = added {
        what += &format!(" (added in CUDA {added})");
    }
    if found.len() > 1 {
        what += &format!(" and {} more missing symbols", found.len() - 1);
    }
    if object.path != workload.name {
        what += &format!(" in {}", file_name(&object.path));
    }
    if !proven {
        what += ", bound only when called";
    }
    Some(Shortfall {
        kind: Kind::Symbol,
        what,
        needs: added.filter(|added| *added > provides),
        proven,
    })
}

/// NVML always stays the host's, so no choice of set mends these.
pub fn nvml_findings(input: &Input, work: &[Workload<'_>]) -> Vec<Finding> {
    let Some(host) = input.host_set() else { return Vec::new() };
    let lacks = input.nvml_lacks.as_deref();
    let short: Vec<_> = work
        .iter()
        .filter_map(|w| Some((w, missing(w, "nvml", lacks, host.provides())?)))
        .collect();
    let stopped =
        short.iter().filter(|(workload, shortfall)| workload.entry && shortfall.proven).count();
    let blocked = stopped > 0 && stopped == work.iter().filter(|workload| workload.entry).count();
    let finding = |(workload, shortfall): &(&Workload<'_>, Shortfall)| {
        let severity = if blocked && workload.entry { Severity::Reject } else { Severity::Warn };
        let (name, what, version) = (&workload.name, &shortfall.what, &host.version);
        let message = format!("{name} {what}, which the NVML of the host's driver {version} lacks");
        let upgrade = match shortfall.needs.and_then(releases::lowest_driver) {
            Some(driver) => format!("upgrade the driver to {driver} or newer"),
            None => "upgrade the driver".into(),
        };
        Finding::new(severity, "missing-nvml-symbol", message)
            .fix(format!("{upgrade}; compat packages hold no NVML"))
    };
    short.iter().map(finding).collect()
}

/// The first versions of the stream memory operations are off unless the kernel module is told
/// otherwise, whichever libcuda is loaded.
pub fn stream_operations(input: &Input) -> Option<Finding> {
    const V1: [&str; 5] = [
        "cuStreamWriteValue32",
        "cuStreamWriteValue64",
        "cuStreamWaitValue32",
        "cuStreamWaitValue64",
        "cuStreamBatchMemOp",
    ];
    let gpu = input.gpus().find(|gpu| gpu.stream_memory_ops_v1 != Some(true))?;
    input.image.objects().find_map(|object| {
        let symbol =
            object.imports.all().map(|s| without_stream_suffix(s)).find(|s| V1.contains(s))?;
        let message = format!(
            "{} imports {symbol}, the v1 entry point, which is off on {gpu} and returns \
             \"not supported\" with any libcuda",
            object.path
        );
        Some(
            Finding::warn("stream-op-v1", message)
                .fix(format!("call {symbol}_v2, or rebuild with CUDA 12 or newer")),
        )
    })
}
