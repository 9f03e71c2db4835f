//! What is known about CUDA itself, for any policy to use.

mod arch;
pub mod compat;
pub mod limits;
pub mod releases;
mod workload;

pub use arch::{Arch, Fit, Jit, Variant};
pub use workload::{Workload, workloads};
