//! The files of a layout folder or of an archive, by name. An archive is read in place.

use super::allowance::Allowance;
use super::compression;
use crate::error::{Context, Error, Result};
use cudagate_formats::elf::Bytes;
use cudagate_system::ensure;
use cudagate_system::source::Source;
use serde::de::DeserializeOwned;
use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Take};
use std::path::{Path, PathBuf};

const MAX_MEMBERS: usize = 100_000;
const MAX_JSON: u64 = 8 << 20;

pub enum Blobs {
    Folder(pathrs::Root),
    Archive(PathBuf, HashMap<String, Member>),
}

pub enum Member {
    File {
        offset: u64,
        size: u64,
    },
    /// `docker save` stores a repeated layer as a link.
    Link(String),
}

/// Without `.` and `..`.
fn normal(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." { _ = parts.pop() } else { parts.push(part) }
    }
    parts.join("/")
}

impl Blobs {
    pub fn open(path: &Path, scratch: &Path) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self::Folder(cudagate_system::files::confined(path)?));
        }
        let mut path = path.to_owned();
        let source = Source::from(File::open(&path).context("cannot read it")?);
        if compression::is_compressed(&source.up_to(0, 4)) {
            path = scratch.join("uncompressed.tar");
            std::io::copy(&mut compression::decompress(source.file)?, &mut File::create(&path)?)
                .context("cannot decompress it")?;
        }
        let allowance = Allowance::default();
        let (mut archive, mut members) =
            (tar::Archive::new(allowance.meter(File::open(&path)?)), HashMap::new());
        for entry in archive.entries_with_seek()?.take(MAX_MEMBERS) {
            let entry = entry.ok().ok_or(Error::NotTar)?;
            allowance.for_headers();
            let text =
                |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(512)]).into_owned();
            let (name, target) = (
                normal(&text(&entry.path_bytes())),
                text(&entry.link_name_bytes().unwrap_or_default()),
            );
            let member = match entry.header().entry_type() {
                tar::EntryType::Symlink => Member::Link(normal(&format!("{name}/../{target}"))),
                tar::EntryType::Link => Member::Link(normal(&target)),
                _ => Member::File { offset: entry.raw_file_position(), size: entry.size() },
            };
            members.insert(name, member);
        }
        Ok(Self::Archive(path, members))
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_ok()
    }

    pub fn get(&self, name: &str) -> Result<Take<File>> {
        let missing = || Error::MissingBlob { name: name.to_owned() };
        match self {
            Self::Folder(root) => {
                let file = root
                    .open_subpath(
                        name,
                        pathrs::flags::OpenFlags::O_RDONLY | pathrs::flags::OpenFlags::O_NONBLOCK,
                    )
                    .ok()
                    .ok_or_else(missing)?;
                let size = Some(file.metadata()?)
                    .filter(std::fs::Metadata::is_file)
                    .ok_or_else(missing)?
                    .len();
                Ok(file.take(size))
            }
            Self::Archive(path, members) => {
                let chain =
                    std::iter::successors(members.get(&normal(name)), |member| match member {
                        Member::Link(target) => members.get(target),
                        Member::File { .. } => None,
                    });
                let Some(&Member::File { offset, size }) = chain.take(8).last() else {
                    return Err(missing());
                };
                let mut file = File::open(path)?;
                ensure!(
                    offset.saturating_add(size) <= file.metadata()?.len(),
                    Error::CutShort { name: name.to_string() }
                );
                file.seek(SeekFrom::Start(offset))?;
                Ok(file.take(size))
            }
        }
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_reader(std::io::BufReader::new(self.get(name)?.take(MAX_JSON)))
            .with_context(|| format!("its {name} is malformed"))
    }
}
