//! The entry point and the well-known Python frameworks. [`Image::may_run`] has all the code.

use super::data::soname_major;
use super::evidence::{built_with, major_in_package_name};
use crate::{Framework, Image, Object, ProgramKind, Role, file_name};

/// The native program or one Python framework.
#[derive(Debug, Clone)]
pub struct Workload<'a> {
    /// A name for messages.
    pub name: String,
    pub objects: &'a [Object],
    pub framework: Option<&'a Framework>,
    /// True for a native entry point, and for the frameworks that a Python entry point can
    /// import. If all of these cannot run, the container cannot use its GPU.
    pub entry: bool,
}

pub fn workloads(image: &Image) -> Vec<Workload<'_>> {
    let mut all = Vec::new();
    if let Some(program) = image.program.as_ref().filter(|program| !program.objects.is_empty()) {
        all.push(Workload {
            name: program.path.clone(),
            objects: &program.objects,
            framework: None,
            entry: true,
        });
    }
    let python = image.program.as_ref().is_some_and(|program| program.kind == ProgramKind::Python);
    for env in &image.python {
        all.extend(env.frameworks.iter().map(|framework| Workload {
            name: match &framework.version {
                Some(version) => format!("{} {version}", framework.name),
                None => framework.name.clone(),
            },
            objects: &framework.objects,
            framework: Some(framework),
            entry: python && env.active,
        }));
    }
    all
}

impl<'a> Workload<'a> {
    /// Whether it builds its kernels at run time, so that its fatbins prove nothing.
    pub fn compiles_at_run_time(&self) -> bool {
        self.framework.is_some_and(|f| ["jax", "cupy", "numba", "warp"].contains(&f.name.as_str()))
    }

    /// The files whose GPU code it cannot do without, unless another of them serves: its main
    /// file, or failing that its own libraries, or failing that the toolkit's.
    pub fn kernels(&self) -> Vec<&'a Object> {
        if self.compiles_at_run_time() {
            return Vec::new();
        }
        let with_code = |role| {
            let objects = self.objects.iter().filter(move |o| o.role == role && o.code.is_some());
            objects.collect::<Vec<_>>()
        };
        let ranked = [Role::Main, Role::Library, Role::Toolkit].into_iter().map(with_code);
        ranked.into_iter().find(|objects| !objects.is_empty()).unwrap_or_default()
    }

    /// The major version of its CUDA runtime, and the evidence for it.
    pub fn runtime(&self) -> Option<(u32, String)> {
        let links = self.objects.iter().flat_map(|object| &object.links);
        let linked = links.filter_map(|link| Some((soname_major(&link.name)?, &link.name))).max();
        let linked = linked.map(|(major, name)| (major, format!("links {name}")));
        let built = self.objects.iter().filter_map(|object| {
            let cuda = built_with(object)?;
            let file = if object.path == self.name {
                String::new()
            } else {
                format!(" ({})", file_name(&object.path))
            };
            Some((cuda.major, format!("was built with CUDA {cuda}{file}")))
        });
        let named = self.framework.and_then(|framework| {
            let distribution = framework.distribution.as_ref()?;
            Some((major_in_package_name(distribution)?, format!("is installed as {distribution}")))
        });
        // Of equal majors the last is taken, and a soname is the plainest evidence.
        built.chain(named).chain(linked).max_by_key(|(major, _)| *major)
    }
}
