//! Reads a container's files, which are hostile, into facts.

pub mod archive;
mod budget;
mod commands;
pub mod driver;
mod error;
mod fact_cache;
mod frameworks;
mod inspect;
pub mod ldconf;
pub mod loader;
mod objects;
mod process;
mod program;
mod python;
mod reader;
mod root;
mod toolkit;
pub mod tree;

pub use budget::Limits;
pub use commands::command_names;
pub use error::Error;
pub use inspect::{ImageFacts, Inspection, inspect};
pub use process::{Process, user_id};
pub use reader::Reader;
pub use root::{Folder, Found, ImageFile, ImageRoot, Miss};
