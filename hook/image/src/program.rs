//! Follows a container's arguments to the executable that does the work.

use super::reader::Reader;
use super::root::ImageFile;
use crate::Process;
use cudagate_formats::ImagePath;
use cudagate_sdk::ProgramKind;
use std::collections::VecDeque;
use std::rc::Rc;

const MAX_HOPS: usize = 16;
/// The kernel reads no more of a `#!` line.
const SHEBANG: usize = 256;

/// Programs that run their arguments. The last is the entry point of NVIDIA's images.
pub const LAUNCHERS: [&str; 8] = [
    "env",
    "tini",
    "tini-static",
    "docker-init",
    "podman-init",
    "catatonit",
    "dumb-init",
    "nvidia_entrypoint.sh",
];
const INTERPRETERS: [&str; 12] =
    ["sh", "bash", "dash", "ash", "zsh", "ksh", "perl", "ruby", "node", "java", "julia", "Rscript"];

pub struct EntryPoint {
    /// The path that it is run by. A virtual environment is known by this, not by the file.
    pub invoked: ImagePath,
    pub executable: Rc<ImageFile>,
    pub kind: ProgramKind,
}

/// Also applies what `env` would do to the variables.
pub fn resolve(reader: &Reader, process: &mut Process) -> Option<EntryPoint> {
    let mut arguments: VecDeque<String> = process.args.iter().take(256).cloned().collect();
    let mut scripted = false;
    for _ in 0..MAX_HOPS {
        let command = arguments.pop_front()?;
        let name = cudagate_sdk::file_name(&command);
        if LAUNCHERS.contains(&name) && skip_options(name, &mut arguments, process) {
            continue;
        }
        let (invoked, executable) = locate(reader, process, &command)?;
        if reader.content(&executable).elf().is_some() {
            let kind =
                if [name, executable.path.name()].iter().any(|name| name.starts_with("python")) {
                    ProgramKind::Python
                } else if scripted || INTERPRETERS.contains(&name) {
                    ProgramKind::Script
                } else {
                    ProgramKind::Native
                };
            return Some(EntryPoint { invoked, executable, kind });
        }
        let head = reader.root.read(&executable, SHEBANG)?;
        let line = String::from_utf8_lossy(head.strip_prefix(b"#!")?).lines().next()?.to_owned();
        arguments =
            line.split_whitespace().map(str::to_owned).chain([invoked.to_string()]).collect();
        scripted = true;
    }
    None
}

/// Leaves a launcher's command at the front, and returns whether it has one.
pub fn skip_options(
    launcher: &str,
    arguments: &mut VecDeque<String>,
    process: &mut Process,
) -> bool {
    while let Some(argument) = arguments.pop_front() {
        match (launcher, argument.as_str(), argument.split_once('=')) {
            ("env", "-u" | "--unset", _) => {
                process.env.remove(&arguments.pop_front().unwrap_or_default())
            }
            ("env", "-C" | "--chdir", _) => process.cwd = arguments.pop_front().unwrap_or_default(),
            ("env", "-i" | "-", _) => process.env = cudagate_formats::Env::default(),
            (_, "-p" | "-e" | "-r", _) => _ = arguments.pop_front(),
            _ if argument.starts_with('-') => {}
            ("env", _, Some((name, value))) => process.env.set(name, value),
            _ => {
                arguments.push_front(argument);
                return true;
            }
        }
    }
    false
}

fn locate(reader: &Reader, process: &Process, command: &str) -> Option<(ImagePath, Rc<ImageFile>)> {
    let file = |path: ImagePath| {
        reader
            .root
            .file(path.as_bytes())
            .filter(|entry| entry.is_regular())
            .map(|entry| (path, entry))
    };
    if command.contains('/') {
        return file(ImagePath::new(&process.cwd).join(command));
    }
    process
        .path()
        .find_map(|folder| file(folder.join(command)).filter(|(_, entry)| entry.stat.is_executable))
}
