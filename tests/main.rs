//! Tests of the real binary. They are one program, because each would link wasmtime anew.

use cudagate::{archive, elf, engine, ldcache};

mod harness;

mod allotment;
mod apply;
mod authoring;
mod check;
mod drop_in;
mod engines;
mod hook;
mod hostile;
mod images;
mod install;
mod loader;
mod log;
mod parsers;
mod policies;
mod probe;
mod properties;
mod sandbox;
mod stress;
mod toolkit;
mod wrapper;
