//! The front ends of the `cudagate` program: the command line, the OCI hook and the wrapper, and
//! their installation. No part of it is a stable interface; policies use `cudagate-sdk`.
//!
//! `docs/architecture.md` is the map.

mod authoring;
pub mod cli;
mod compat_image;
mod compat_package;
mod doctor;
mod exec;
mod exit;
mod install;
mod logging;
mod manual;
mod metrics;
mod oci;
mod runtime;
mod site;
mod slurm;
mod target;
