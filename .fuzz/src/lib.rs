//! The hook's parsers, included by path: depending on the hook would instrument all of wasmtime.
#![allow(dead_code, reason = "only the parsers are called")]

#[path = "../../hook/src/archive"]
mod archive {
    mod allowance;
    pub mod compression;
    pub mod layer;
}
#[path = "../../hook/src/engine"]
mod engine {
    mod decision;
    pub use decision::parse_decision;
}
#[path = "../../hook/src/elf/mod.rs"]
mod elf;
#[path = "../../hook/src/files.rs"]
mod files;
#[path = "../../hook/src/ldcache.rs"]
mod ldcache;

#[path = "../../tests/properties.rs"]
pub mod properties;
