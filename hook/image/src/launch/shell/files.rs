//! What a script sees of the container's files.

use super::glob::Glob;
use super::state::State;
use crate::launch::{Follower, Status, UNKNOWN};
use crate::root::Found;
use cudagate_formats::{ImagePath, catalog};

/// What the runtime, the driver or the kernel fills.
const NOT_THE_IMAGES: [&str; 7] =
    ["/dev", "/proc", "/sys", "/run", "/var/run", "/.dockerenv", "/usr/local/nvidia"];
const MAX_MATCHES: usize = 64;

fn is_given_later(path: &ImagePath) -> bool {
    NOT_THE_IMAGES.iter().any(|folder| path.is_within(&ImagePath::new(folder)))
        || path.name().starts_with("nvidia-")
        || catalog::is_driver_library(path.name())
}

fn resolve(state: &State, word: &str) -> Option<ImagePath> {
    let is_known =
        !word.contains(UNKNOWN) && (word.starts_with('/') || !state.cwd.contains(UNKNOWN));
    is_known.then(|| ImagePath::new(&state.cwd).join(word))
}

impl Follower<'_> {
    pub(super) fn test_file(&mut self, operator: &str, word: &str, state: &State) -> Status {
        let Some(path) = resolve(state, word).filter(|path| !is_given_later(path)) else {
            return Status::Unknown;
        };
        let holds = match (self.reader.root.walk(self.reader.root.top(), path.as_bytes()), operator)
        {
            _ if word.is_empty() => false,
            (Ok(Found::File(_) | Found::Folder(_)), "-e" | "-a" | "-r") => true,
            (Ok(Found::Folder(_)), "-d" | "-f" | "-x") => operator != "-f",
            (Ok(Found::File(_)), "-d" | "-f") => operator == "-f",
            (Ok(Found::File(file)), "-x") if file.stat.is_executable => true,
            (Ok(Found::File(file)), "-s") if file.size() > 0 => true,
            (Ok(Found::Missing(..)), _) if !self.has_written => false,
            (Ok(Found::Missing(..)), _) if self.tested.len() < 1024 => {
                self.tested.insert(path);
                return Status::Unknown;
            }
            _ => return Status::Unknown,
        };
        if holds { Status::Success } else { Status::Failure }
    }

    pub(super) fn change_folder(&mut self, word: Option<String>, state: &mut State) -> Status {
        let path = word.or_else(|| state.get("HOME")).and_then(|word| resolve(state, &word));
        let folder = path.as_ref().and_then(|path| self.reader.root.folder(path.as_bytes()));
        let status = if folder.is_some() { Status::Success } else { Status::Unknown };
        state.cwd = folder
            .map(|folder| folder.path.clone())
            .or(path)
            .map_or(UNKNOWN.into(), |path| path.to_string());
        status
    }

    pub(super) fn look_for_command(&mut self, name: &str, state: &mut State) -> Status {
        let found = self.locate(&state.process(Vec::new()), name);
        state.print(&found.as_ref().map_or(UNKNOWN.into(), |(path, _)| format!("{path}\n")));
        if found.is_some() { Status::Success } else { Status::Unknown }
    }

    /// The paths that a word with wildcards stands for. `None` if it matches nothing.
    pub(super) fn glob(&mut self, glob: &Glob, state: &State) -> Option<Vec<String>> {
        let (root, mut paths) = (&self.reader.root, vec![String::new()]);
        for (index, part) in glob.components().enumerate() {
            let mut next = Vec::new();
            for path in
                paths.iter().map(|path| if index == 0 { String::new() } else { format!("{path}/") })
            {
                if !part.has_wildcards() {
                    next.push(path + &part.to_string());
                    continue;
                }
                let Some(folder) = resolve(state, &path).filter(|folder| !is_given_later(folder))
                else {
                    return Some(vec![UNKNOWN.into()]);
                };
                let listing = root
                    .folder(folder.as_bytes())
                    .map(|folder| root.list(&folder))
                    .unwrap_or_default();
                let fitting = listing
                    .names
                    .iter()
                    .filter(|name| !name.starts_with('.') && part.fits(name) != Some(false));
                next.extend(fitting.take(MAX_MATCHES + 1).map(|name| format!("{path}{name}")));
                if next.len() > MAX_MATCHES || !self.proceed(64 * listing.names.len()) {
                    return Some(vec![UNKNOWN.into()]);
                }
            }
            paths = next;
        }
        let exists = |path: ImagePath| {
            matches!(root.walk(root.top(), path.as_bytes()), Ok(Found::File(_) | Found::Folder(_)))
        };
        paths.retain(|path| resolve(state, path).is_some_and(exists));
        (!paths.is_empty()).then_some(paths)
    }
}
