//! What is kept of one file.

use super::text;
use crate::Limits;
use crate::error::{Context, Error, Result};
use crate::links::PROGRAM_CONSTANTS;
use cudagate_formats::elf::{self, Bytes, Content, ToolkitSymbols};
use cudagate_formats::{ImagePath, catalog};
use cudagate_sdk::GpuCode;
use cudagate_system::ensure;
use cudagate_system::source::Source;
use serde::{Deserialize, Serialize};
use std::io::Read;

/// A larger ELF file goes through a temporary file that has no name.
const IN_MEMORY: u64 = 8 << 20;
const MAX_ELF: u64 = 16 << 30;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileRecord {
    /// Exact only for an ELF file and for a text that is kept whole. Otherwise 1 stands for any but 0,
    /// which halves the index.
    pub size: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub executable: bool,
    /// Each character is one byte.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elf: Option<Box<ElfFacts>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ElfFacts {
    pub content: Content,
    /// Whether it has GPU code, or a tie to the driver or the toolkit.
    pub is_tied: bool,
    pub code: Option<GpuCode>,
    pub names: Vec<String>,
    pub toolkit: Option<ToolkitSymbols>,
}

impl ElfFacts {
    fn of(path: &ImagePath, file: &impl Bytes) -> Box<Self> {
        let mut facts = Box::new(Self {
            content: elf::read(file),
            is_tied: crate::index::is_tied(path, file),
            ..Self::default()
        });
        let Some(elf) = facts.content.elf() else { return facts };
        let is_toolkits = catalog::is_toolkit_library(elf.soname.as_deref().unwrap_or(path.name()));
        let mut steps = 0..Limits::default().steps;
        facts.code = elf
            .fatbins
            .clone()
            .filter(|_| !is_toolkits)
            .and_then(|place| elf::fatbin::read(file, place, || steps.next().is_some()));
        let constants = elf
            .constants
            .clone()
            .filter(|place| !elf.opens_nothing && place.end - place.start <= PROGRAM_CONSTANTS);
        facts.names = constants.map(|place| elf::library_names(file, place)).unwrap_or_default();
        let uses_toolkit = elf
            .needed
            .iter()
            .any(|name| catalog::is_toolkit_library(cudagate_sdk::file_name(name)));
        facts.toolkit = (is_toolkits || uses_toolkit).then(|| elf::toolkit_symbols(file));
        facts
    }
}

impl FileRecord {
    /// Reads as much of a file as it needs.
    pub fn of(path: &ImagePath, size: u64, executable: bool, mut data: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        data.by_ref().take(4).read_to_end(&mut bytes)?;
        let mut record = Self { size, executable, ..Self::default() };
        if bytes != b"\x7fELF" {
            let kind = text::Kind::of(path, size, &bytes);
            data.take(kind.map_or(0, |_| size)).read_to_end(&mut bytes)?;
            let kept = kind.and_then(|kind| kind.reduce(path, &bytes));
            record.size = kept.as_ref().map_or(size.min(1), |kept| kept.len() as u64);
            record.text = kept.map(|kept| kept.into_iter().map(char::from).collect());
        } else if size <= IN_MEMORY {
            data.read_to_end(&mut bytes)?;
            record.elf = Some(ElfFacts::of(path, &bytes.as_slice()));
        } else {
            ensure!(size <= MAX_ELF, Error::TooLarge { what: "an ELF file of more than 16 GiB" });
            // /tmp is often memory.
            let folder = std::env::var_os("TMPDIR")
                .or_else(|| std::path::Path::new("/var/tmp").is_dir().then(|| "/var/tmp".into()));
            let folder = folder.map_or_else(std::env::temp_dir, Into::into);
            let mut spool = tempfile::tempfile_in(&folder)
                .with_context(|| format!("cannot use {}; set TMPDIR", folder.display()))?;
            std::io::copy(
                &mut std::io::BufReader::with_capacity(1 << 20, bytes.as_slice().chain(data)),
                &mut spool,
            )?;
            let source = Source::from(spool);
            record.elf = Some(ElfFacts::of(path, &source));
            source.failure().map_or(Ok(()), Err)?;
        }
        Ok(record)
    }

    /// The same for a file that can be read at any offset, and so needs no copy.
    pub fn in_place(
        path: &ImagePath,
        size: u64,
        executable: bool,
        file: &impl Bytes,
    ) -> Result<Self> {
        let start = file.up_to(0, 4);
        if start == b"\x7fELF" {
            return Ok(Self { size, executable, text: None, elf: Some(ElfFacts::of(path, file)) });
        }
        let wanted =
            text::Kind::of(path, size, &start).map_or(start, |_| file.up_to(0, size as usize));
        Self::of(path, size, executable, wanted.as_slice())
    }

    /// Roughly the memory that it takes.
    pub fn weight(&self) -> usize {
        self.text.as_ref().map_or(0, String::len)
            + self
                .elf
                .as_ref()
                .and_then(|facts| serde_json::to_vec(facts).ok())
                .map_or(0, |json| 2 * json.len())
    }
}
