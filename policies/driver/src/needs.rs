//! What the image's code is shown to need of a driver set.

use crate::symbols;
use cudagate_sdk::cuda::{Fit, Jit, Workload, releases};
use cudagate_sdk::{CudaVersion, DriverSet, Input, Object, file_name};

pub struct Shortfall {
    pub kind: Kind,
    /// What follows the workload's name in a sentence.
    pub what: String,
    /// The release that would meet it.
    pub needs: Option<CudaVersion>,
    /// Whether the workload is sure to fail for it.
    pub proven: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Version,
    Symbol,
}

pub fn shortfalls(input: &Input, workload: &Workload<'_>, set: &DriverSet) -> Vec<Shortfall> {
    let provides = set.provides();
    let mut all = Vec::new();
    if let Some((major, evidence)) = workload.runtime().filter(|(major, _)| *major > provides.major)
    {
        let needs = Some(CudaVersion::new(major, 0));
        all.push(Shortfall { kind: Kind::Version, what: evidence, needs, proven: true });
    }
    all.extend(ptx(input, workload, provides));
    all.extend(symbols::missing(workload, "cu", set.lacks.as_deref(), provides));
    // For a described driver past the end of the table, `provides` is only a lower bound.
    if set.cuda.is_none() && releases::is_newer_than_known(&set.version) {
        all.iter_mut().for_each(|shortfall| shortfall.proven = false);
    }
    all
}

/// PTX that the driver must compile and is too old for.
fn ptx(input: &Input, workload: &Workload<'_>, provides: CudaVersion) -> Option<Shortfall> {
    let jit = Jit::of(input);
    let too_new = |object: &Object| {
        let code = object.code.as_ref()?;
        let versions = input.gpus().filter_map(|gpu| match code.fit(gpu.compute_capability, jit) {
            Fit::Ptx(isa) if releases::cuda_of_ptx(isa) > provides => Some(isa),
            _ => None,
        });
        let versions: Vec<_> = versions.collect();
        Some((*versions.iter().max()?, versions.len() == input.gpus().count()))
    };
    let failing = workload.objects.iter().filter_map(|object| Some((too_new(object)?.0, object)));
    let (isa, object) = failing.max_by_key(|(isa, _)| *isa)?;
    let kernels = workload.kernels();
    let on_every_gpu = |object: &&Object| too_new(object).is_some_and(|(_, every)| every);
    let file = if object.path == workload.name {
        String::new()
    } else {
        format!(" in {}", file_name(&object.path))
    };
    let why = if jit.forced { "CUDA_FORCE_PTX_JIT is set" } else { "no native code fits the GPU" };
    Some(Shortfall {
        kind: Kind::Version,
        what: format!("has PTX {isa}{file} that must be compiled ({why})"),
        needs: Some(releases::cuda_of_ptx(isa)),
        proven: !kernels.is_empty() && kernels.iter().all(on_every_gpu),
    })
}

/// Whether the entry point's kernels were all read, and there is code in them for each GPU.
pub fn has_code_for_every_gpu(input: &Input, work: &[Workload<'_>]) -> bool {
    let jit = Jit::of(input);
    let entries = work.iter().filter(|workload| workload.entry);
    let codes: Vec<_> =
        entries.flat_map(Workload::kernels).filter_map(|o| o.code.as_ref()).collect();
    let fits = input.gpus().all(|gpu| {
        codes
            .iter()
            .all(|code| matches!(code.fit(gpu.compute_capability, jit), Fit::Native | Fit::Ptx(_)))
    });
    fits && !codes.is_empty() && input.image.gaps.is_empty()
}
