//! A start's configuration, which may be broken, and the record of a start that fails early.

use anyhow::Result;
use cudagate_judge::Site;
use cudagate_judge::config::{Config, ConfigFile, Mode};
use cudagate_node::Node;

/// The configuration, or what can be saved of a broken one and what is wrong with it.
pub(super) fn open_config(file: &ConfigFile) -> (Config, Option<anyhow::Error>) {
    file.load_and_remember()
        .map_or_else(|error| (file.salvage(), Some(error.into())), |config| (config, None))
}

/// A broken configuration stops a GPU container only while it says to enforce. Otherwise the
/// container gets its driver, and the second value says what is wrong.
pub fn open_site(file: &ConfigFile) -> Result<(Site, Option<anyhow::Error>)> {
    match open_config(file) {
        (config, Some(error)) if config.mode == Mode::Enforce => Err(error),
        (config, broken) => Ok((Site::new(config), broken)),
    }
}

/// Logs a start that ended before the policies had anything to judge.
pub fn record_failure(
    site: &Site,
    node: &Node,
    container: &cudagate_judge::Container,
    error: &anyhow::Error,
) {
    let input = cudagate_sdk::Input { host: node.host.clone(), ..Default::default() };
    let mut record =
        cudagate_judge::record::Record::new(&site.config, node, container.names.clone(), input);
    record.error = Some(crate::exit::error_line(error));
    if site.config.mode != Mode::Off {
        cudagate_judge::record::append(&site.config.log, &record);
    }
}
