//! The well-known CUDA frameworks in a Python environment, by the names that rules know them by.

use super::loader::{Loaded, Loader};
use super::objects::{self, Loading};
use super::python::Environment;
use super::root::{Folder, ImageFile, ImageRoot};
use cudagate_sdk::{Framework, Object, Pattern};
use std::rc::Rc;

struct KnownFramework {
    name: &'static str,
    /// The package folder whose presence hides any copy later on `sys.path`.
    package: &'static str,
    /// The pattern of its distribution's name.
    distribution: &'static str,
    /// Its CUDA libraries, from the package folder. A build with none of them is for the CPU.
    libraries: &'static [&'static str],
}

const fn known(
    name: &'static str,
    package: &'static str,
    distribution: &'static str,
    libraries: &'static [&'static str],
) -> KnownFramework {
    KnownFramework { name, package, distribution, libraries }
}

const FRAMEWORKS: [KnownFramework; 13] = [
    known(
        "torch",
        "torch",
        "torch",
        &["lib/libtorch_cuda.so", "lib/libtorch_cuda_cu.so", "lib/libtorch_cuda_cpp.so"],
    ),
    // JAX tries each of its plug-ins, so each stands by itself.
    known("jax", "jax_plugins/xla_cuda12", "jax_cuda12_pjrt", &["xla_cuda_plugin.so"]),
    known("jax", "jax_plugins/xla_cuda13", "jax_cuda13_pjrt", &["xla_cuda_plugin.so"]),
    known("cupy", "cupy_backends", "cupy*", &["cuda/api/runtime*.so", "cuda/api/driver*.so"]),
    known(
        "tensorflow",
        "tensorflow",
        "tensorflow",
        &["libtensorflow_cc.so.2", "python/_pywrap_tensorflow_internal.so"],
    ),
    known(
        "onnxruntime",
        "onnxruntime",
        "onnxruntime_gpu",
        &["capi/libonnxruntime_providers_cuda.so"],
    ),
    known(
        "paddle",
        "paddle",
        "paddlepaddle_gpu",
        &["libs/libphi_gpu.so", "libs/libphi_kernel_gpu.so", "base/libpaddle.so"],
    ),
    known("mxnet", "mxnet", "mxnet*", &["libmxnet.so"]),
    known("tensorrt", "tensorrt_libs", "tensorrt_*libs", &["libnvinfer_plugin.so.*"]),
    known("llama-cpp", "llama_cpp", "llama_cpp_python", &["lib/libggml-cuda.so"]),
    known("warp", "warp", "warp_lang", &["bin/warp.so"]),
    // Numba is Python all the way down to the driver. Its CUDA target left the main package in 2024.
    known("numba", "numba_cuda", "numba_cuda", &[]),
    known("numba", "numba/cuda", "numba", &[]),
];

/// The frameworks, and the closure of the first library among them.
pub fn find(loader: &Loader, environment: &Environment) -> (Vec<Framework>, Vec<Loaded>) {
    let root = &loader.reader.root;
    let (mut frameworks, mut first) = (Vec::<Framework>::new(), Vec::new());
    for known in &FRAMEWORKS {
        let installed = environment
            .sites
            .iter()
            .find_map(|site| Some((site, root.folder_in(site, known.package)?)));
        let Some((site, package)) = installed.filter(|_| {
            !known.libraries.is_empty() || frameworks.iter().all(|found| found.name != known.name)
        }) else {
            continue;
        };
        let (mut found, mut is_cuda) = (Vec::<Object>::new(), known.libraries.is_empty());
        for (folder, entry) in
            known.libraries.iter().flat_map(|pattern| matching(root, &package, pattern)).take(4)
        {
            let closure = loader.closure(loader.load(entry, &folder, loader.program.clone()));
            for object in objects::describe(loader, &closure, Loading::Module) {
                if found.iter().all(|known| known.path != object.path) {
                    found.push(Object { opens: Vec::new(), ..object });
                }
            }
            is_cuda |= !found.is_empty() || matches!(known.name, "jax" | "cupy");
            if first.is_empty() {
                first = closure;
            }
        }
        if is_cuda {
            let (distribution, version) = distribution(root, site, known.distribution).unzip();
            frameworks.push(Framework {
                name: known.name.into(),
                distribution,
                version,
                objects: found,
            });
        }
    }
    (frameworks, first)
}

/// The files that a path with wildcards leads to, each with the folder it was found in.
fn matching(
    root: &ImageRoot,
    folder: &Rc<Folder>,
    pattern: &str,
) -> Vec<(Rc<Folder>, Rc<ImageFile>)> {
    let (head, rest) =
        pattern.split_once('/').map_or((pattern, None), |(head, rest)| (head, Some(rest)));
    let names = match head.contains('*') {
        true => root
            .list(folder)
            .names
            .iter()
            .filter(|name| Pattern::new(head).matches(name))
            .take(4)
            .cloned()
            .collect(),
        false => vec![head.to_owned()],
    };
    let step = |name: &String| match rest {
        Some(rest) => root.folder_in(folder, name).map(|below| matching(root, &below, rest)),
        None => root.file_in(folder, name).map(|entry| vec![(folder.clone(), entry)]),
    };
    names.iter().filter_map(step).flatten().collect()
}

/// The name and version in `NAME-VERSION.dist-info`. Of several, the lowest, which asks the least.
fn distribution(root: &ImageRoot, site: &Folder, pattern: &str) -> Option<(String, String)> {
    let (listing, stem) = (root.list(site), pattern.split('*').next()?);
    let from = listing.names.partition_point(|name| name.as_str() < stem);
    let installed = listing.names[from..]
        .iter()
        .take_while(|name| name.starts_with(stem))
        .filter_map(|name| name.strip_suffix(".dist-info")?.split_once('-'));
    installed
        .filter(|(name, _)| Pattern::new(pattern).matches(name))
        .min_by_key(|(name, version)| (name.len(), crate::packages::version_order(version)))
        .map(|(name, version)| (name.to_owned(), version.to_owned()))
}
