//! Refuses an image that has no code for its GPUs, or that states a need they cannot meet.

use cudagate_sdk::cuda::limits::Needs;
use cudagate_sdk::cuda::{Fit, Jit, Workload, releases, workloads};
use cudagate_sdk::{
    ComputeCapability, Decision, Finding, Gpu, Input, NoSettings, Object, Severity, file_name,
};

/// For a later GPU it is not known what older code runs on it.
const NEWEST_KNOWN_MAJOR: u32 = 12;

/// A workload's trouble with the container's GPUs.
struct Gap {
    finding: Finding,
    /// Whether it can run on none of them.
    total: bool,
}

fn decide(input: &Input, _: &NoSettings) -> Decision {
    let work = workloads(&input.image);
    let gaps: Vec<_> =
        work.iter().filter_map(|workload| Some((workload, gap(input, workload)?))).collect();
    let stopped = gaps.iter().filter(|(workload, gap)| workload.entry && gap.total).count();
    let blocked = stopped == work.iter().filter(|workload| workload.entry).count();

    let mut decision = Decision::allow();
    for (workload, Gap { mut finding, .. }) in gaps {
        if blocked && workload.entry {
            finding.severity = Severity::Reject;
        }
        decision.report(finding);
    }
    match input.env("CUDAGATE_REQUIRE").map(str::parse::<Needs>) {
        Some(Ok(needs)) => decision.findings.extend(needs.judge("the image", input.gpus())),
        Some(Err(error)) => decision.report(
            Finding::reject("requirement-invalid", format!("CUDAGATE_REQUIRE: {error}"))
                .fix("write it as in `shared-memory>=100K,memory>=40G`"),
        ),
        None => {}
    }
    decision
}

fn gap(input: &Input, workload: &Workload<'_>) -> Option<Gap> {
    no_code(input, workload)
        .or_else(|| dropped_gpu(input, workload))
        .or_else(|| unread(input, workload))
}

fn fit(input: &Input, object: &Object, gpu: &Gpu) -> Option<Fit> {
    Some(object.code.as_ref()?.fit(gpu.compute_capability, Jit::of(input)))
}

fn no_code(input: &Input, workload: &Workload<'_>) -> Option<Gap> {
    if workload.compiles_at_run_time() {
        return None;
    }
    let lacks = |object: &Object, gpu: &Gpu| {
        matches!(fit(input, object, gpu), Some(Fit::None | Fit::JitDisabled))
    };
    let kernels = workload.kernels();
    let (object, gpu) = kernels
        .iter()
        .copied()
        .chain(workload.objects)
        .find_map(|object| Some((object, input.gpus().find(|gpu| lacks(object, gpu))?)))?;
    let known = input.gpus().all(|gpu| gpu.compute_capability.major <= NEWEST_KNOWN_MAJOR);
    let total = known && kernels.iter().all(|object| input.gpus().all(|gpu| lacks(object, gpu)));

    let code = object.code.as_ref()?;
    let name = match &workload.name {
        name if *name == object.path => name.clone(),
        name => format!("{name} ({})", file_name(&object.path)),
    };
    let ComputeCapability { major, minor } = gpu.compute_capability;
    let rebuild = format!("use a build that has code for sm_{major}{minor}");
    let runs_unforced = code.fit(gpu.compute_capability, Jit::default()) == Fit::Native;
    let finding = if runs_unforced {
        let message = format!(
            "CUDA_FORCE_PTX_JIT rules out the native code of {name}, and no PTX can be compiled for {gpu}"
        );
        Finding::warn("no-gpu-code", message).fix("unset CUDA_FORCE_PTX_JIT")
    } else if fit(input, object, gpu) == Some(Fit::JitDisabled) {
        let message =
            format!("{name} has only PTX for {gpu}, and CUDA_DISABLE_PTX_JIT forbids compiling it");
        Finding::warn("jit-disabled", message)
            .fix(format!("unset CUDA_DISABLE_PTX_JIT, or {rebuild}"))
    } else {
        let message = format!("{name} has no code for {gpu}: it has {code}");
        Finding::warn("no-gpu-code", message)
            .fix(format!("{rebuild}, or run it on a GPU that it has code for"))
    };
    Some(Gap { finding, total })
}

/// A runtime that no longer supports the GPU, whatever code there is.
fn dropped_gpu(input: &Input, workload: &Workload<'_>) -> Option<Gap> {
    let (major, evidence) = workload.runtime()?;
    let oldest = releases::oldest_gpu(major);
    let dropped = |gpu: &&Gpu| gpu.compute_capability < oldest;
    let gpu = input.gpus().find(dropped)?;
    let message = format!(
        "{} {evidence}, and CUDA {major} needs compute capability {oldest}, which {gpu} is below",
        workload.name
    );
    let finding =
        Finding::warn("gpu-too-old", message).fix(format!("use a build for CUDA {}", major - 1));
    Some(Gap { finding, total: input.gpus().all(|gpu| dropped(&gpu)) })
}

fn unread(input: &Input, workload: &Workload<'_>) -> Option<Gap> {
    workload.kernels().into_iter().find_map(|object| {
        let gpu = input.gpus().find(|gpu| fit(input, object, gpu) == Some(Fit::Unknown))?;
        let message = format!(
            "some GPU code in {} could not be read, and the rest has nothing native for {gpu}",
            object.path
        );
        let finding = Finding::warn("gpu-code-unknown", message)
            .fix("nothing, if it runs; otherwise check the file with cuobjdump");
        Some(Gap { finding, total: false })
    })
}

cudagate_sdk::policy!(decide);
