//! The inside of the `cudagate` program. It is a library for its tests and fuzz targets, and no
//! part of it is a stable interface; policies use `cudagate-sdk`.
//!
//! `docs/architecture.md` is the map.

mod apply;
pub mod archive;
mod authoring;
mod cache;
mod catalog;
pub mod cli;
mod config;
mod container;
mod doctor;
pub mod elf;
pub mod engine;
mod files;
mod fleet;
mod host;
mod idmap;
mod image;
mod install;
pub mod ldcache;
mod mounts;
mod pipeline;
mod plan;
mod record;
mod runtime;
mod text;
mod trust;
