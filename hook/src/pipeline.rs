//! From a node and a container to a decision: the steps that every command shares.

use crate::cache::Cache;
use crate::config::Config;
use crate::container::Container;
use crate::elf::Symbols;
use crate::engine::Engine;
use crate::host::{self, Freshness, Node};
use crate::image::{self, ImageRoot, Inspection, Reader};
use crate::plan::Panel;
use crate::runtime::toolkit::ToolkitConfig;
use anyhow::Result;
use cudagate_sdk::{DriverSet, Image, Input, Source};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

/// A configuration and its cache.
pub struct Site {
    pub config: Config,
    pub cache: Arc<Cache>,
    disable_require: bool,
}

/// A container, read.
pub struct Gathered {
    pub input: Input,
    pub inspection: Inspection,
}

impl Site {
    pub fn new(mut config: Config) -> Self {
        let toolkit = ToolkitConfig::load().ok();
        let disable_require = toolkit.as_ref().is_some_and(|toolkit| toolkit.disable_require);
        if config.driver_root.is_empty() {
            config.driver_root.extend(toolkit.and_then(|toolkit| toolkit.driver_root));
        }
        Self { cache: Arc::new(Cache::open(&config.cache_dir)), config, disable_require }
    }

    /// With no cache, and nothing taken from this machine.
    pub fn isolated(config: Config) -> Self {
        Self { config, cache: Arc::default(), disable_require: false }
    }

    pub fn probe(&self) -> Node {
        host::probe(&self.config, &self.cache, Freshness::Cached)
    }

    pub fn engine(&self) -> Result<Engine> {
        Engine::new(self.cache.clone())
    }

    pub fn panel(&self) -> Result<Panel> {
        Panel::load(&self.engine()?, &self.config.policies)
    }

    pub fn reader(&self, root: ImageRoot) -> Rc<Reader> {
        Reader::new(root, self.cache.clone())
    }

    pub fn gather(&self, node: &Node, container: &Container, reader: Rc<Reader>) -> Gathered {
        let mut inspection = image::inspect(reader, &container.process, &container.mounts, node);
        let mut input = Input {
            date: jiff::Timestamp::now().strftime("%Y-%m-%d").to_string(),
            container: container.facts(&self.config, &node.host),
            image: std::mem::take(&mut inspection.facts),
            ..Input::default()
        };
        input.container.mounts =
            inspection.mounts.iter().take(1024).map(ToString::to_string).collect();
        input.container.site_disables_require = self.disable_require;
        let image_sets = inspection
            .sets
            .iter()
            .map(|set| with_lacks(&set.facts, set.exports.as_ref(), &input.image));
        input.driver_sets = image_sets.collect();
        place_on(&mut input, node);
        Gathered { input, inspection }
    }
}

/// Makes `node` the host of an input, keeping the image's own sets.
pub fn place_on(input: &mut Input, node: &Node) {
    input.host = node.host.clone();
    input.driver_sets.retain(|set| set.id.source == Source::Image);
    input.driver_sets.extend(
        node.sets.iter().map(|set| with_lacks(&set.facts, set.exports.as_ref(), &input.image)),
    );
    input.driver_sets.sort_by_key(|set| set.id.source);
    input.nvml_lacks = lacks(node.driver_files.nvml_exports.as_ref(), "nvml", &input.image);
}

fn with_lacks(set: &DriverSet, exports: Option<&Symbols>, image: &Image) -> DriverSet {
    // A set from a record has no exports, but knows what it lacked.
    DriverSet { lacks: lacks(exports, "cu", image).or_else(|| set.lacks.clone()), ..set.clone() }
}

fn lacks(exports: Option<&Symbols>, prefix: &str, image: &Image) -> Option<Vec<String>> {
    let exports = exports?;
    let imports: BTreeSet<_> = image
        .objects()
        .flat_map(|object| object.imports.all())
        .filter(|symbol| symbol.starts_with(prefix))
        .collect();
    Some(imports.into_iter().filter(|symbol| !exports.contains(symbol)).cloned().collect())
}
