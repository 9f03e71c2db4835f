//! The contract between cudagate and its policies.
//!
//! A policy is one function and a settings type:
//!
//! ```
//! use cudagate_sdk::{Decision, Finding, Input};
//!
//! #[derive(Default, serde::Deserialize, schemars::JsonSchema)]
//! #[serde(default, rename_all = "kebab-case")]
//! struct Settings {
//!     max_gpus: usize,
//! }
//!
//! fn decide(input: &Input, settings: &Settings) -> Decision {
//!     let (asked, most) = (input.gpus().count(), settings.max_gpus);
//!     if asked <= most {
//!         return Decision::allow();
//!     }
//!     Finding::reject("too-many-gpus", format!("{asked} GPUs asked for, {most} allowed"))
//!         .fix("use the batch partition")
//!         .into()
//! }
//!
//! cudagate_sdk::policy!(decide);
//! ```
//!
//! Structs gain fields and enums gain variants between releases. Build a struct with
//! `..Default::default()`, and your code keeps compiling.

#[macro_use]
mod text;
pub mod ask;
pub mod cuda;
mod decision;
mod facts;
#[doc(hidden)]
pub mod guest;
mod pattern;
pub mod require;
pub mod testing;
mod version;
pub mod wants;

pub use decision::*;
pub use facts::*;
pub use pattern::Pattern;
pub use text::ParseError;
pub use version::*;

/// The version of the WebAssembly interface that [`policy!`] declares.
pub const ABI: u32 = 1;

/// The settings of a policy that has none.
#[derive(Debug, Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoSettings {}
