//! From a node and a container to a plan: the configuration, the policies, their grants, and the
//! record. Every front end goes through [`decide`].

mod answers;
pub mod compat_plan;
pub mod config;
mod container;
mod decide;
mod error;
pub mod fleet;
pub mod plan;
pub mod record;
mod site;
mod subject;
pub mod wasm;

pub use container::{Container, Names, Volume, VolumeKind};
pub use decide::{Decided, decide};
pub use error::Error;
pub use site::{Budgets, Site};
pub use subject::Subject;

/// A server can share one site and its policies among all its threads.
const _: fn() = || {
    fn is_shareable<T: Send + Sync>() {}
    is_shareable::<(Site, plan::PolicySet, cudagate_node::Node)>();
};
