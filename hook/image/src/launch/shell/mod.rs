//! Steps through shell scripts. Where a test cannot be decided, both branches are taken.

mod builtins;
mod control;
mod expand;
mod files;
mod glob;
mod outputs;
mod simple;
mod state;
mod test;

use super::{Ending, Follower, Status, UNKNOWN};
use crate::Process;
use cudagate_formats::ImagePath;
use cudagate_formats::shell::{self, Node};
use state::{Flow, State};
use std::rc::Rc;

/// All the text that one launch may have parsed.
const MAX_PARSED: usize = 1 << 20;

impl Follower<'_> {
    /// Follows a shell that is started with these arguments.
    pub(super) fn shell(&mut self, process: Process) -> Ending {
        let mut state = State::new(&process, &self.reader.root);
        let (mut words, mut is_line, mut startup) =
            (process.args[1..].iter().peekable(), false, Vec::new());
        while let Some(option) = words.next_if(|word| word.starts_with(['-', '+'])) {
            let has = |letter| !option.starts_with("--") && option.contains(letter);
            let named = if has('o') || has('O') { words.next().map(String::as_str) } else { None };
            is_line |= has('c');
            state.exits_on_failure |= has('e') || named == Some("errexit");
            if has('l') || option == "--login" {
                startup.extend(["/etc/profile", ".bash_profile", ".profile"]);
            }
            startup.extend(has('i').then_some(".bashrc"));
        }
        let Some(first) = words.next() else {
            return self.open("a shell runs whatever is typed into it".into());
        };
        let arguments = (!is_line).then_some(first).into_iter().chain(words);
        state.arguments = arguments.cloned().collect();
        if state.arguments.is_empty() {
            state.arguments = process.args[..1].into();
        }

        let home = process.home(&self.reader.root);
        let startup =
            startup.into_iter().chain(process.env.get("BASH_ENV")).map(|path| home.join(path));
        let mut states = vec![state];
        for path in startup
            .filter(|path| self.reader.root.file(path.as_bytes()).is_some())
            .collect::<Vec<_>>()
        {
            states = self.each(states, |follower, state| follower.source(&path, state));
        }
        let (step, script) = match is_line {
            true => {
                (format!("{} -c", cudagate_sdk::file_name(&process.args[0])), self.parse(first))
            }
            false => {
                let path = process
                    .resolve(first)
                    .filter(|path| self.reader.root.file(path.as_bytes()).is_some());
                let path = path.or_else(|| Some(self.locate(&process, first)?.0));
                let script = path.as_ref().and_then(|path| self.parse_file(path));
                states.iter_mut().for_each(|state| state.set("BASH_SOURCE", first.clone()));
                (path.map_or(first.clone(), |path| path.to_string()), script)
            }
        };
        match script {
            Some(script) => self.within(step, |follower| {
                let states = follower.each(states, |follower, state| follower.run(&script, state));
                Self::conclude(states)
            }),
            None => {
                self.open(format!("the script of {step} is not in the image, or cannot be parsed"))
            }
        }
    }

    pub(super) fn source_all(
        &mut self,
        process: &Process,
        scripts: &[ImagePath],
    ) -> cudagate_formats::Env {
        let mut state = State::new(process, &self.reader.root);
        // The runtime sets it, and knows the user.
        state.put("HOME", None);
        for path in scripts {
            let going_on = self
                .source(path, state.clone())
                .into_iter()
                .filter(|state| state.flow != Flow::Exit);
            let merged = going_on.reduce(|mut all, other| {
                all.merge(other);
                all
            });
            state = merged.unwrap_or(state);
        }
        state.process(Vec::new()).env
    }

    /// How a shell ends that has come to one of these states.
    fn conclude(states: Vec<State>) -> Ending {
        let all = states.iter().filter(|state| state.ending.status != Status::Failure);
        let needed = all.map(State::needs).reduce(|common, needs| &common & &needs);
        let status = states
            .iter()
            .map(|state| state.ending.status)
            .reduce(|a, b| if a == b { a } else { Status::Unknown });
        let last = states
            .iter()
            .filter(|state| needed.is_none() || state.ending.status != Status::Failure);
        let last = last.flat_map(|state| state.ending.last.iter().cloned()).collect();
        Ending {
            status: status.unwrap_or(Status::Unknown),
            needed: needed.unwrap_or_default(),
            last,
        }
    }

    fn parse(&mut self, text: &str) -> Option<Rc<Node>> {
        if let Some(known) = self.scripts.get(text) {
            return known.clone();
        }
        self.parsed_bytes += text.len() + 256;
        (self.parsed_bytes <= MAX_PARSED && !text.contains(UNKNOWN)).then_some(())?;
        self.scripts.entry(text.to_owned()).or_insert(shell::parse(text).map(Rc::new)).clone()
    }

    fn parse_file(&mut self, path: &ImagePath) -> Option<Rc<Node>> {
        let file = self
            .reader
            .root
            .file(path.as_bytes())
            .filter(|file| file.size() <= shell::MAX_SCRIPT as u64)?;
        self.proceed(file.size() as usize).then_some(())?;
        self.parse(&String::from_utf8_lossy(&self.reader.root.read(&file, shell::MAX_SCRIPT)?))
    }

    /// Code that cannot be seen may do anything, such as end the script or change `PATH`.
    fn lose_track(&mut self, reason: String, mut state: State) -> Vec<State> {
        state.ending = self.open(reason);
        vec![State { flow: Flow::Exit, ..state.clone() }, state]
    }
}
