//! What a rule matches on.

use crate::range::{Bytes, Range};

use cudagate_sdk::{
    Brand, Component, ComputeCapability, CudaVersion, Gpu, Input, Package, Pattern, Reach, Version,
    ask, file_name, require,
};
use std::collections::BTreeMap;

/// All the keys that are given must match. Where a key takes a list, one item is enough.
#[derive(Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Condition {
    /// Whether a limit kept part of the image from being read.
    incomplete: Option<bool>,
    /// The image's name, as the engine gives it, or its digest.
    image: Vec<Pattern>,
    /// The path or file name of the entry point, or of a program that it may run.
    program: Vec<Pattern>,
    pub annotation: BTreeMap<String, Pattern>,
    pub env: BTreeMap<String, Pattern>,
    gpu_name: Vec<Pattern>,
    gpu_brand: Vec<Brand>,
    gpu_arch: Option<Range<ComputeCapability>>,
    gpu_memory: Option<Range<Bytes>>,
    /// The host's driver version.
    driver: Option<Range<Version>>,
    /// A CUDA version that the image's code uses or, if it shows none, that the image declares.
    cuda: Option<Range<Version>>,
    /// A path in the image.
    has_file: Vec<String>,
    /// A toolkit library's name, or the name of the file behind it.
    has_library: Vec<Pattern>,
    /// A Python framework, as `torch` or `torch 2.1.*`.
    has_framework: Vec<Pattern>,
    /// An installed package, as `vllm` or `vllm 0.11.*`.
    has_package: Vec<Pattern>,
    /// GPU code that may run: a package as above, or a file's path or name.
    may_run: Vec<Pattern>,
    /// The same, for code that is certain to run.
    will_run: Vec<Pattern>,
}

fn any<T>(items: &[T], test: impl FnMut(&T) -> bool) -> bool {
    items.is_empty() || items.iter().any(test)
}

fn all_present(wanted: &BTreeMap<String, Pattern>, actual: &BTreeMap<String, String>) -> bool {
    wanted.iter().all(|(key, pattern)| actual.get(key).is_some_and(|value| pattern.matches(value)))
}

impl Condition {
    pub fn matches(&self, input: &Input) -> bool {
        let (container, image) = (&input.container, &input.image);
        let programs = || {
            container
                .program
                .iter()
                .chain(image.program.iter().map(|program| &program.path))
                .chain(&image.launch.programs)
        };
        any(&self.image, |pattern| {
            (container.image.is_some() || !container.image_digests.is_empty())
                && container.is_image(pattern)
        }) && any(&self.program, |pattern| {
            programs().any(|path| pattern.matches(path) || pattern.matches(file_name(path)))
        }) && self.incomplete.is_none_or(|wanted| wanted != image.gaps.is_empty())
            && all_present(&self.annotation, &container.annotations)
            && all_present(&self.env, &container.env)
            && (!self.asks_about_gpus() || input.gpus().any(|gpu| self.matches_gpu(gpu)))
            && any(self.driver.as_slice(), |range| {
                input.host.driver.as_ref().is_some_and(|driver| range.contains(driver))
            })
            && any(self.cuda.as_slice(), |range| {
                cuda_versions(input).into_iter().any(|cuda| range.contains(&cuda.into()))
            })
            && any(&self.has_library, |pattern| has_library(input, pattern))
            && any(&self.has_framework, |pattern| {
                image.frameworks().any(|framework| {
                    let full = format!(
                        "{} {}",
                        framework.name,
                        framework.version.as_deref().unwrap_or("")
                    );
                    pattern.matches_ignoring_case(&framework.name)
                        || pattern.matches_ignoring_case(&full)
                })
            })
            && any(&self.has_package, |pattern| {
                image.packages.iter().any(|package| is_package(pattern, package))
            })
            && any(&self.may_run, |pattern| {
                image.may_run().any(|component| is_component(pattern, component))
            })
            && any(&self.will_run, |pattern| {
                image.may_run().any(|component| {
                    component.reach == Reach::Certain && is_component(pattern, component)
                })
            })
            && any(&self.has_file, |path| ask::exists(path))
    }

    fn asks_about_gpus(&self) -> bool {
        !self.gpu_name.is_empty()
            || !self.gpu_brand.is_empty()
            || self.gpu_arch.is_some()
            || self.gpu_memory.is_some()
    }

    fn matches_gpu(&self, gpu: &Gpu) -> bool {
        any(&self.gpu_name, |pattern| pattern.matches_ignoring_case(&gpu.name))
            && any(&self.gpu_brand, |brand| *brand == gpu.brand)
            && any(self.gpu_arch.as_slice(), |range| range.contains(&gpu.compute_capability))
            && any(self.gpu_memory.as_slice(), |range| {
                gpu.memory.is_some_and(|bytes| range.contains(&Bytes(bytes)))
            })
    }
}

fn is_package(pattern: &Pattern, package: &Package) -> bool {
    pattern.matches_ignoring_case(&package.name)
        || pattern.matches_ignoring_case(&package.to_string())
}

fn is_component(pattern: &Pattern, component: &Component) -> bool {
    let mut paths = component.objects.iter().map(|object| &object.path);
    component.package.iter().any(|package| is_package(pattern, package))
        || paths.any(|path| pattern.matches(path) || pattern.matches(file_name(path)))
}

fn has_library(input: &Input, pattern: &Pattern) -> bool {
    let libraries = input.image.toolkit.iter().flat_map(|dir| &dir.libraries);
    let held = libraries.flat_map(|library| [Some(&library.name), library.target.as_ref()]);
    let links = input
        .image
        .may_run()
        .flat_map(|component| &component.objects)
        .flat_map(|object| &object.links);
    let linked = links.map(|link| link.found.as_ref().map(|found| &found.path));
    held.chain(linked).flatten().any(|name| pattern.matches(file_name(name)))
}

/// Code shows only a major. The minor is the declared one where the majors agree, and else 0.
fn cuda_versions(input: &Input) -> Vec<CudaVersion> {
    let requirements = require::collect(&input.container.env).unwrap_or_default();
    let declared = requirements.iter().filter_map(require::Requirement::cuda_floor).max();
    let used: Vec<_> = input
        .image
        .may_run()
        .filter(|component| component.computes())
        .flat_map(Component::majors)
        .map(|major| {
            declared.filter(|cuda| cuda.major == major).unwrap_or(CudaVersion::new(major, 0))
        })
        .collect();
    if used.is_empty() { declared.into_iter().collect() } else { used }
}
