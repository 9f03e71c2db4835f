//! What the kernel, and the programs that only start others, make of one command.

use super::{Ending, Follower, UNKNOWN, python, wrappers};
use crate::{ImageFile, Process};
use cudagate_formats::{ImagePath, catalog, text};
use cudagate_sdk::file_name;
use std::rc::Rc;

/// The kernel reads no more of a `#!` line.
const SHEBANG: usize = 256;
const MAX_NAMES: usize = 64;
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "ksh", "zsh"];
/// Programs that run code which they are handed.
pub const INTERPRETERS: [&str; 14] = [
    "perl", "ruby", "node", "java", "julia", "R", "Rscript", "dotnet", "make", "npm", "xargs",
    "sshd", "tmux", "screen",
];
/// Tools that change no file and start nothing.
const READERS: [&str; 18] = [
    "cat", "grep", "head", "tail", "ls", "id", "date", "uname", "dirname", "basename", "readlink",
    "realpath", "which", "sleep", "wc", "cut", "tr", "nproc",
];

/// Why a command is no more than a way to keep a container up for `exec`.
fn idles(name: &str, arguments: &[String]) -> bool {
    match name {
        "sleep" | "pause" => true,
        "tail" => arguments.iter().any(|word| word.starts_with('-') && word.contains(['f', 'F'])),
        "cat" => arguments.is_empty(),
        _ => false,
    }
}

pub(super) fn installs(name: &str, arguments: &[String]) -> bool {
    let is_installer = matches!(
        name,
        "pip" | "pip3" | "uv" | "conda" | "mamba" | "micromamba" | "poetry" | "pixi"
    );
    is_installer
        && arguments
            .iter()
            .take(3)
            .any(|word| matches!(word.as_str(), "install" | "sync" | "create" | "update" | "add"))
}

impl Follower<'_> {
    pub(super) fn execute(&mut self, mut process: Process) -> Ending {
        if !self.proceed(process.size()) {
            return Ending::unknown();
        }
        if let Some(list) =
            process.env.get("LD_LIBRARY_PATH").filter(|_| self.launch.library_paths.len() < 16)
        {
            self.launch.library_paths.insert(list.to_owned());
        }
        let Some(command) = process.args.first().cloned() else {
            return self.open("there is no command".into());
        };
        if command.contains(UNKNOWN) {
            return self.open(format!("{} runs a command that is made at run time", self.place()));
        }
        let name = file_name(&command);
        if wrappers::unwrap(&self.reader.root, name, &mut process)
            || self.enter_environment(name, &mut process)
        {
            return self.within(name.to_owned(), |follower| follower.execute(process));
        }
        if let Some(ending) = self.supervise(&command, &process) {
            return ending;
        }
        let is_shell = SHELLS.contains(&name);
        if !is_shell
            && self.launch.names.len() < MAX_NAMES
            && !self.launch.names.iter().any(|known| known == name)
        {
            self.launch.names.push(text::shorten(name, 255).into_owned());
        }
        self.has_written |= !is_shell && !READERS.contains(&name) && self.launch.shell.is_some();
        if installs(name, &process.args[1..]) {
            return self.note_installation();
        }
        // The driver's own tools come from the host, and may not be mounted yet. A bare `env` only prints.
        if name == "env" || catalog::PROGRAMS.iter().any(|(_, tool)| *tool == name) {
            return Ending::unknown();
        }
        let located = self.locate(&process, &command);
        if is_shell {
            self.launch.shell = self.launch.shell.take().or(located.map(|(_, file)| file));
            return self.shell(process);
        }
        let Some((invoked, executable)) = located else {
            let reason = format!("{command} is not in the image");
            return if command.contains('/') && self.tolerance == 0 {
                self.open(reason)
            } else {
                Ending::doubt(reason)
            };
        };
        let ending = self.start(invoked, executable, process.clone());
        match name {
            _ if idles(name, &process.args[1..]) => {
                Ending::doubt(format!("{name} only keeps the container up"))
            }
            _ if INTERPRETERS.contains(&name) => Ending {
                last: ending.last,
                ..self.open(format!("{name} runs code that cannot be read"))
            },
            _ => ending,
        }
    }

    pub(super) fn note_installation(&mut self) -> Ending {
        self.has_installed = true;
        self.open(format!("{} installs packages as it starts", self.place()))
    }

    /// The script that is being followed.
    pub(super) fn place(&self) -> &str {
        self.chain.last().map_or("the command", String::as_str)
    }

    fn start(
        &mut self,
        invoked: ImagePath,
        executable: Rc<ImageFile>,
        mut process: Process,
    ) -> Ending {
        if self.reader.content(&executable).elf().is_some() {
            let is_python =
                [invoked.name(), executable.path.name()].into_iter().any(python::is_interpreter);
            return match is_python {
                true => self.python(invoked, executable, process),
                false => self.record(invoked, executable, process, None),
            };
        }
        let head = self.reader.root.read(&executable, SHEBANG).unwrap_or_default();
        let line = String::from_utf8_lossy(&head);
        let interpreter = match line.strip_prefix("#!").and_then(|rest| rest.lines().next()) {
            Some(line) => line.split_whitespace().map(str::to_owned).collect(),
            // A shell runs such a file itself. The runtime does not.
            None if self.launch.shell.is_some() && !head.contains(&0) => vec!["sh".to_owned()],
            None => {
                return Ending::doubt(format!(
                    "{invoked} is neither a program for this CPU nor a script"
                ));
            }
        };
        process.args.splice(..1, interpreter.into_iter().chain([invoked.to_string()]));
        self.depth += 1;
        let ending = self.execute(process);
        self.depth -= 1;
        ending
    }

    pub(super) fn locate(
        &self,
        process: &Process,
        command: &str,
    ) -> Option<(ImagePath, Rc<ImageFile>)> {
        let file = |path: ImagePath| {
            self.reader
                .root
                .file(path.as_bytes())
                .filter(|entry| entry.is_regular())
                .map(|entry| (path, entry))
        };
        if command.contains('/') {
            return file(process.resolve(command)?);
        }
        // An unknown folder may hold anything, so the search ends at one.
        let mut folders = process.path().take_while(|folder| !folder.as_bytes().contains(&0));
        let found = folders.find_map(|folder| {
            file(folder.join(command)).filter(|(_, entry)| entry.stat.is_executable)
        })?;
        match found.0.parent().name() {
            "shims" => self.behind_shim(process, &found.0).and_then(file).or(Some(found)),
            _ => Some(found),
        }
    }
}
