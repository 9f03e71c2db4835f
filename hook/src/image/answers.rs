//! Answers policies' questions from the container's files.

use super::reader::Reader;
use super::root::Found;
use crate::engine::Answers;
use anyhow::{Result, ensure};
use cudagate_sdk::ask::{Answer, Ask, Elf, Question, Stat};
use std::path::PathBuf;

const MAX_NAMES: usize = 4096;
const MAX_READ: usize = 64 << 10;

impl Answers for Reader {
    fn begin(&self) {
        self.root.budget.renew();
    }

    fn answer(&self, question: &Question, readable: &[PathBuf]) -> Result<Answer> {
        let mut answer = Answer::default();
        match (question.ask, self.root.walk(self.root.top(), &question.path)) {
            (Ask::Stat, Some(Found::Folder(folder))) => {
                answer.stat =
                    Some(Stat { path: folder.path.to_string(), is_folder: true, size: 0 });
            }
            (Ask::Stat, Some(Found::File(entry))) => {
                answer.stat = Some(Stat {
                    path: entry.path.to_string(),
                    is_folder: false,
                    size: entry.identity().size,
                });
            }
            (Ask::List, Some(Found::Folder(folder))) => {
                let listing = self.root.list(&folder);
                answer.truncated = listing.truncated || listing.names.len() > MAX_NAMES;
                answer.list = Some(listing.names.iter().take(MAX_NAMES).cloned().collect());
            }
            (Ask::Elf, Some(Found::File(entry))) => {
                answer.elf = self.content(&entry).elf().map(|elf| Elf {
                    path: entry.path.to_string(),
                    soname: elf.soname.clone(),
                    needed: elf.needed.clone(),
                    rpath: elf.rpath.clone(),
                    runpath: elf.runpath.clone(),
                    imports: elf.imports.clone(),
                    code: self.gpu_code(&entry),
                });
            }
            (Ask::Read, Some(Found::File(entry))) if self.may_read(&entry, readable) => {
                answer.truncated = entry.identity().size > MAX_READ as u64;
                answer.read = self
                    .root
                    .read(&entry, MAX_READ)
                    .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            }
            _ => {}
        }
        ensure!(!self.root.budget.is_spent(), "its questions took too long to answer");
        Ok(answer)
    }
}

impl Reader {
    /// Links are followed within the image, where `/etc/os-release` is one. A link cannot lead a
    /// granted read into a mount, such as a pod's secrets, that the grant does not cover.
    fn may_read(&self, entry: &super::Entry, readable: &[PathBuf]) -> bool {
        let granted =
            readable.iter().any(|grant| entry.path.is_within(&super::ImagePath::from_spec(grant)));
        let in_image = || {
            Some(
                crate::mounts::mount_id(self.root.handle(entry)?)?
                    == crate::mounts::mount_id(&*self.root.folder_fd(self.root.top())?)?,
            )
        };
        granted || in_image() == Some(true)
    }
}
