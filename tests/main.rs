//! Tests of the real binary. They are one program, because each would link wasmtime anew.

mod harness;

mod allotment;
mod apply;
mod authoring;
mod cached;
mod check;
mod compat;
mod drop_in;
mod engines;
mod faults;
mod hook;
mod hostile;
mod images;
mod index;
mod install;
mod launch;
mod loader;
mod log;
mod parsers;
mod policies;
mod probe;
mod registry;
mod sandbox;
mod site;
mod squashfs;
mod stress;
mod toolkit;
mod wrapper;
