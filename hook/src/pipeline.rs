//! From a node and a container to a decision: the steps that every command shares.

use crate::cache::Cache;
use crate::config::{Capabilities, Config};
use crate::container::{Container, Env, capabilities};
use crate::elf::Symbols;
use crate::engine::Engine;
use crate::host::{self, Freshness, Node};
use crate::image::{self, ImageRoot, Inspection, Reader};
use crate::plan::Panel;
use crate::runtime::toolkit::ToolkitConfig;
use anyhow::Result;
use cudagate_sdk::{Capability, DriverSet, Image, Input, Source};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

/// A configuration and its cache.
pub struct Site {
    pub config: Config,
    pub cache: Arc<Cache>,
    pub toolkit: ToolkitConfig,
}

/// A container, read.
pub struct Gathered {
    pub input: Input,
    pub inspection: Inspection,
}

impl Site {
    pub fn new(config: Config) -> Self {
        Self::beside(config, ToolkitConfig::load().unwrap_or_default())
    }

    pub fn beside(mut config: Config, toolkit: ToolkitConfig) -> Self {
        if config.driver_root.is_empty() {
            config.driver_root.extend(toolkit.driver_root.clone());
        }
        Self { cache: Arc::new(Cache::open(&config.cache_dir)), config, toolkit }
    }

    /// The parts of the driver that a container gets. NVIDIA's legacy hook goes by what was asked
    /// for, and beside it so does cudagate.
    pub fn capabilities(&self, env: &Env, beside_legacy_hook: bool) -> Vec<Capability> {
        let mut given = self.toolkit.supported_capabilities.clone();
        if beside_legacy_hook || self.config.capabilities == Capabilities::Requested {
            let asked = capabilities::asked(env);
            given.retain(|capability| asked.contains(capability));
        }
        given
    }

    /// With no cache, and nothing taken from this machine.
    pub fn isolated(config: Config) -> Self {
        Self { config, cache: Arc::default(), toolkit: ToolkitConfig::default() }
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
        input.container.site_disables_require = self.toolkit.disable_require;
        input
            .container
            .capabilities
            .retain(|asked| self.toolkit.supported_capabilities.contains(asked));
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
