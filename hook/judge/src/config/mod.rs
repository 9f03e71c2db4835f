//! The site's configuration.

mod document;
mod gpus;
mod grants;
mod policy;
mod shape;
pub mod toolkit;

pub use document::Document;
pub use gpus::{Capabilities, GpusFromVariable};
pub use grants::Grants;
pub use policy::{OnError, Origin, PolicyConfig};

use crate::error::Result;
use cudagate_sdk::Pattern;
use cudagate_system::trust;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

pub const DEFAULT_PATH: &str = "/etc/cudagate/config.toml";

const FORMAT: u32 = 1;

#[derive(
    Debug,
    Default,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
    strum::Display,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Off,
    /// Decide and record, but neither refuse nor repair.
    Audit,
    #[default]
    Enforce,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub struct Config {
    format: u32,
    pub mode: Mode,
    pub compat_store: Vec<PathBuf>,
    pub driver_root: Vec<PathBuf>,
    pub cache_dir: PathBuf,
    /// In seconds.
    pub probe_timeout: f64,
    /// In seconds.
    pub probe_max_age: u64,
    /// The real runtime behind the wrapper.
    pub runtime: Option<PathBuf>,
    /// Left out, it goes by how the wrapper was called.
    pub gpus_from_variable: Option<GpusFromVariable>,
    pub capabilities: Capabilities,
    pub warn_in_container: bool,
    pub expose_env: Vec<Pattern>,
    pub expose_annotations: Vec<Pattern>,
    /// Additions to what cudagate knows of CUDA.
    pub cuda_data: Vec<CudaRow>,
    pub log: LogConfig,
    pub log_level: LogLevel,
    policy: Vec<policy::PolicyTable>,
    /// The bundled and the site's policies, in the order they run.
    #[serde(skip)]
    pub policies: Vec<PolicyConfig>,
}

/// A row in the form of the SDK's `cuda.txt`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct CudaRow(String);

impl TryFrom<String> for CudaRow {
    type Error = cudagate_sdk::ParseError;

    fn try_from(row: String) -> Result<Self, Self::Error> {
        cudagate_sdk::cuda::data::check_row(&row).map(Self)
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub struct LogConfig {
    pub enabled: bool,
    pub path: PathBuf,
    /// The size at which the file is rotated.
    pub max_bytes: u64,
    /// How many rotated files are kept.
    pub keep: u32,
}

/// How much of its reasoning a start writes down.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum LogLevel {
    Off,
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            format: FORMAT,
            mode: Mode::Enforce,
            compat_store: vec![cudagate_node::DEFAULT_STORE.into()],
            driver_root: Vec::new(),
            cache_dir: "/var/cache/cudagate".into(),
            probe_timeout: 20.0,
            probe_max_age: 600,
            runtime: None,
            gpus_from_variable: None,
            capabilities: Capabilities::All,
            warn_in_container: true,
            expose_env: Vec::new(),
            expose_annotations: Vec::new(),
            cuda_data: Vec::new(),
            log: LogConfig::default(),
            log_level: LogLevel::Off,
            policy: Vec::new(),
            policies: policy::bundled(),
        }
    }
}

impl Default for LogConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            path: "/var/log/cudagate/decisions.jsonl".into(),
            max_bytes: 64 << 20,
            keep: 7,
        }
    }
}

/// Where the configuration is: in the file that `--config` names, or at the default path.
#[derive(Debug, Default, Clone)]
pub struct ConfigFile(pub Option<PathBuf>);

impl ConfigFile {
    pub fn path(&self) -> &Path {
        self.0.as_deref().unwrap_or(Path::new(DEFAULT_PATH))
    }

    /// Only the default file may be absent.
    fn document(&self) -> Result<Option<Document>> {
        if self.0.is_none() && cudagate_system::files::is_absent(self.path()) {
            return Ok(None);
        }
        trust::check_if_root(self.path())?;
        Document::open(self.path()).map(Some)
    }

    pub fn load(&self) -> Result<Config> {
        self.document()?.map_or_else(
            || Ok(Config::default()),
            |document| Config::from_document(&document, self.path()),
        )
    }

    /// The defaults, with those few keys that can be read from a broken file and that decide
    /// whether its being broken may stop a container.
    pub fn salvage(&self) -> Config {
        let mut config = Config::default();
        let Some(text) = trust::check_if_root(self.path())
            .and_then(|()| cudagate_system::text_file::read(self.path()))
            .ok()
        else {
            return config;
        };
        let top = text.lines().take_while(|line| !line.trim_start().starts_with('['));
        // A key that withholds GPUs must not hand them out by being mistyped.
        if top
            .clone()
            .any(|line| line.trim_start().replace('_', "-").starts_with("gpus-from-variable"))
        {
            config.gpus_from_variable = Some(GpusFromVariable::Switch(false));
        }
        for line in top.filter_map(|line| Document::parse("", line).ok()) {
            if let Some(mode) = line.get("mode").and_then(|value| value.read().ok()) {
                config.mode = mode;
            } else if let Some(runtime) = line.get("runtime").and_then(|value| value.read().ok()) {
                config.runtime = Some(runtime);
            } else if let Some(roots) = line.get("driver-root").and_then(|value| value.read().ok())
            {
                config.driver_root = roots;
            } else if let Some(value) = line.get("gpus-from-variable") {
                config.gpus_from_variable = value.read().ok().or(config.gpus_from_variable);
            }
        }
        config
    }

    /// The arguments that hand this choice of file on to a hook entry.
    pub fn arguments(&self) -> Result<Vec<String>> {
        Ok(match &self.0 {
            Some(path) => vec!["--config".into(), std::path::absolute(path)?.display().to_string()],
            None => Vec::new(),
        })
    }
}

impl Config {
    /// The rows of `cuda-data`, one on each line.
    pub fn cuda_rows(&self) -> String {
        self.cuda_data.iter().map(|row| format!("{}\n", row.0)).collect()
    }

    /// Relative paths in the document are relative to the folder of `path`.
    pub fn from_document(document: &Document, path: &Path) -> Result<Self> {
        if let Some(format) =
            document.get("format").filter(|format| format.read::<u32>().is_ok_and(|n| n > FORMAT))
        {
            return Err(format.mistake(format_args!(
                "this cudagate reads format {FORMAT}; the file is for a later release"
            )));
        }
        let mut config: Self = document.read()?;
        if let Some(timeout) =
            document.get("probe-timeout").filter(|_| !(0.1..=600.0).contains(&config.probe_timeout))
        {
            return Err(timeout.mistake("`probe-timeout` must be from 0.1 to 600 seconds"));
        }
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        let lists = config.compat_store.iter_mut().chain(&mut config.driver_root);
        for path in lists.chain([&mut config.cache_dir, &mut config.log.path]) {
            *path = folder.join(&path);
        }
        let tables = document.get("policy").map_or(&[][..], Document::items);
        config.policies =
            policy::arrange(std::mem::take(&mut config.policy).into_iter().zip(tables), folder)?;
        Ok(config)
    }
}
