//! Where the configuration is, and what is left of it when the file is broken.

use super::{Config, DEFAULT_PATH, Document, GpusFromVariable};
use crate::error::Result;
use cudagate_system::files::{self, Lifetime};
use cudagate_system::{text_file, trust};
use std::path::{Path, PathBuf};

/// Root keeps a copy here of each configuration file as it last worked.
const LAST_GOOD: &str = "/var/lib/cudagate/last-good";

/// The file that `--config` names, or else the default path.
#[derive(Debug, Default, Clone)]
pub struct ConfigFile(pub Option<PathBuf>);

impl ConfigFile {
    pub fn path(&self) -> &Path {
        self.0.as_deref().unwrap_or(Path::new(DEFAULT_PATH))
    }

    /// Only the default file may be absent.
    fn text(
        &self,
        is_trusted: fn(&Path) -> Result<(), cudagate_system::Error>,
    ) -> Result<Option<String>> {
        if self.0.is_none() && files::is_absent(self.path()) {
            return Ok(None);
        }
        is_trusted(self.path())?;
        Ok(Some(text_file::read_settled(self.path())?))
    }

    fn parse(&self, text: Option<&str>) -> Result<Config> {
        let Some(text) = text else { return Ok(Config::default()) };
        let document = Document::parse(&self.path().display().to_string(), text)?;
        document.check_encoding()?;
        Config::from_document(&document, self.path())
    }

    pub fn load(&self) -> Result<Config> {
        self.parse(self.text(trust::check_if_root)?.as_deref())
    }

    /// For a command that changes nothing, such as `check` in CI, which takes another user's file.
    /// Such a file cannot choose where native code is loaded from or where root writes.
    pub fn load_to_judge(&self) -> Result<Config> {
        let config = self.parse(self.text(|_| Ok(()))?.as_deref())?;
        if self.0.is_none() && files::is_absent(self.path())
            || trust::check_if_root(self.path()).is_ok()
        {
            return Ok(config);
        }
        let Config { driver_root, cache_dir, log, .. } = Config::default();
        Ok(Config { driver_root, cache_dir, log, is_untrusted: true, ..config })
    }

    fn last_good(&self) -> PathBuf {
        let path = std::path::absolute(self.path()).unwrap_or_default();
        Path::new(LAST_GOOD).join(&crate::wasm::digest(path.as_os_str().as_encoded_bytes())[..16])
    }

    /// For a start, which keeps what [`salvage`](Self::salvage) falls back on.
    pub fn load_and_remember(&self) -> Result<Config> {
        let text = self.text(trust::check_if_root)?;
        let (config, copy) = (self.parse(text.as_deref())?, self.last_good());
        if trust::host_uid() == 0 && std::fs::read_to_string(&copy).ok() != text {
            match text {
                Some(text) => {
                    _ = files::create_folders(Path::new(LAST_GOOD))
                        .map(|()| files::replace(&copy, text.as_bytes(), Lifetime::Brief))
                }
                None => _ = std::fs::remove_file(copy),
            }
        }
        Ok(config)
    }

    /// The defaults, with those keys of a broken file that keep a node working, and that decide
    /// whether its being broken may stop a container. What cannot be read is as it last worked.
    pub fn salvage(&self) -> Config {
        let read = |path: &Path| {
            trust::check_if_root(path).and_then(|()| text_file::read_settled(path)).ok()
        };
        let text = read(self.path());
        let (now, is_partial) =
            text.as_deref().map_or((Document::default(), true), Document::parse_around_mistakes);
        let before =
            Document::parse_around_mistakes(&read(&self.last_good()).unwrap_or_default()).0;
        fn value<T: serde::de::DeserializeOwned + schemars::JsonSchema>(
            documents: [Option<&Document>; 2],
            key: &str,
        ) -> Option<T> {
            documents.into_iter().flatten().find_map(|document| document.get(key)?.read().ok())
        }
        let sources = |key| match is_partial {
            // A list may have lost some of its lines.
            true if key == "driver-root" => [Some(&before), Some(&now)],
            _ => [Some(&now), Some(&before).filter(|_| is_partial || now.get(key).is_some())],
        };
        // A key that withholds GPUs must not hand them out by being mistyped.
        let key = "gpus-from-variable";
        let is_named = text
            .iter()
            .flat_map(|text| text.lines())
            .any(|line| line.trim_start().replace('_', "-").starts_with(key));
        let withheld = is_named.then_some(GpusFromVariable::Switch(false));
        Config {
            mode: value(sources("mode"), "mode").unwrap_or_default(),
            runtime: value(sources("runtime"), "runtime"),
            driver_root: value(sources("driver-root"), "driver-root").unwrap_or_default(),
            gpus_from_variable: value([Some(&now), None], key)
                .or(withheld)
                .or(value([Some(&before), None], key)),
            ..Config::default()
        }
    }

    /// The arguments that hand this choice of file on to a hook entry.
    pub fn arguments(&self) -> Result<Vec<String>> {
        Ok(match &self.0 {
            Some(path) => vec!["--config".into(), std::path::absolute(path)?.display().to_string()],
            None => Vec::new(),
        })
    }
}
