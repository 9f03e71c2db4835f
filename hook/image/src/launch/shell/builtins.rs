//! The commands that change the shell itself.

use super::state::{Flow, State, Variable};
use crate::launch::environments::activation;
use crate::launch::{Follower, Status, UNKNOWN};
use cudagate_formats::ImagePath;

/// Builtins that do nothing which matters here.
const IDLE: [&str; 15] = [
    ":",
    "true",
    "trap",
    "umask",
    "ulimit",
    "shopt",
    "alias",
    "unalias",
    "hash",
    "disown",
    "kill",
    "jobs",
    "complete",
    "deactivate",
    "enable",
];

fn status_of(word: Option<&String>, state: State) -> State {
    match word.map(|word| word.parse::<u8>()) {
        None => state,
        Some(Ok(0)) => state.with_status(Status::Success),
        Some(Ok(_)) => state.with_status(Status::Failure),
        // Most often it is `$?`, so what was needed for success still is not known.
        Some(Err(_)) => state.with_status(Status::Unknown),
    }
}

impl Follower<'_> {
    pub(super) fn builtin(&mut self, fields: Vec<String>, mut state: State) -> Vec<State> {
        let (name, arguments) = (fields[0].as_str(), &fields[1..]);
        let operands: Vec<_> = arguments.iter().skip_while(|word| word.starts_with('-')).collect();
        let mut status = Status::Success;
        match name {
            _ if IDLE.contains(&name) => {}
            "false" => status = Status::Failure,
            "wait" | "let" => status = Status::Unknown,
            "exit" => {
                return vec![State { flow: Flow::Exit, ..status_of(arguments.first(), state) }];
            }
            "return" => {
                return vec![State { flow: Flow::Return, ..status_of(arguments.first(), state) }];
            }
            "break" | "continue" if arguments.first().is_some_and(|count| count != "1") => {
                return self
                    .lose_track(format!("{} leaves several loops at once", self.place()), state);
            }
            "break" => state.flow = Flow::Break,
            "continue" => state.flow = Flow::Continue,
            "exec" if !operands.is_empty() => {
                let skipped = usize::from(arguments[0] == "-a" && operands.len() > 1);
                let ending = self
                    .execute(state.process(operands[skipped..].iter().copied().cloned().collect()));
                state.print(&UNKNOWN.to_string());
                return vec![State { flow: Flow::Exit, ending, ..state }];
            }
            "exec" => {}
            "command" | "type" | "which"
                if name != "command" || arguments.first().is_some_and(|word| word == "-v") =>
            {
                status = self.look_for_command(
                    operands.first().map_or("", |word| word.as_str()),
                    &mut state,
                );
            }
            "command" | "builtin" if !operands.is_empty() => {
                return self.builtin(operands.into_iter().cloned().collect(), state);
            }
            "[" | "test" => {
                status = self.test(
                    &arguments[..arguments.len().saturating_sub(usize::from(name == "["))],
                    &state,
                )
            }
            "echo" | "printf" | "pwd" => {
                state.print(&super::outputs::printed(name, arguments, &state))
            }
            "cd" | "pushd" => {
                status = self.change_folder(operands.first().copied().cloned(), &mut state)
            }
            "popd" => state.cwd = UNKNOWN.into(),
            "export" | "local" | "declare" | "typeset" | "readonly" => {
                declare(name, arguments, &mut state)
            }
            "unset" => operands.iter().for_each(|name| {
                state.put(name, Some(Variable { value: None, is_exported: false }))
            }),
            "read" | "getopts" | "mapfile" | "readarray" => {
                operands
                    .iter()
                    .map(|name| name.as_str())
                    .chain(["OPTARG", "OPTIND", "REPLY"])
                    .for_each(|name| state.set(name, UNKNOWN.into()));
                status = Status::Unknown;
            }
            "set" => set(arguments, &mut state),
            "shift" => {
                shift(arguments.first().map_or(Some(1), |count| count.parse().ok()), &mut state)
            }
            "." | "source" => return self.source_word(arguments, state),
            "eval" => return self.eval(&arguments.join(" "), state),
            "conda" | "mamba" | "micromamba"
                if arguments.first().is_some_and(|word| word.ends_with("activate")) =>
            {
                return self.activate_conda(name, arguments.get(1).map(String::as_str), state);
            }
            _ => return self.external(fields, state),
        }
        vec![state.with_status(status)]
    }

    fn eval(&mut self, text: &str, state: State) -> Vec<State> {
        match self.parse(text) {
            Some(script) => self.run(&script, state),
            None => self.lose_track(
                format!("{} evaluates text that is made at run time", self.place()),
                state,
            ),
        }
    }

    fn source_word(&mut self, arguments: &[String], mut state: State) -> Vec<State> {
        let (word, process) =
            (arguments.first().map_or("", String::as_str), state.process(Vec::new()));
        let exists = |path: &ImagePath| self.reader.root.file(path.as_bytes()).is_some();
        let on_path = || {
            process
                .path()
                .map(|folder| folder.join(word))
                .find(exists)
                .filter(|_| !word.contains('/'))
        };
        let Some(path) = on_path().or_else(|| process.resolve(word)) else {
            return self.lose_track(
                format!("{} sources a file whose name is made at run time", self.place()),
                state,
            );
        };
        let prefix = path.parent().parent();
        match path.name() {
            "activate" if exists(&prefix.join("pyvenv.cfg")) => {
                state.export_values(activation(&process, &prefix, "VIRTUAL_ENV"));
            }
            "activate" if exists(&prefix.join("bin/conda")) => {
                let conda = prefix.join("bin/conda").to_string();
                return self.activate_conda(&conda, arguments.get(1).map(String::as_str), state);
            }
            // These define the `conda` function, which is modelled above.
            "conda.sh" | "mamba.sh" | "micromamba.sh" => {
                state.set("CONDA_DIR", prefix.parent().to_string())
            }
            _ if !exists(&path) && self.tested.contains(&path) => {}
            _ if arguments.len() > 1 => {
                let given = state.arguments[..1].iter().chain(&arguments[1..]).cloned().collect();
                let own = std::mem::replace(&mut state.arguments, given);
                return self
                    .source(&path, state)
                    .into_iter()
                    .map(|state| State { arguments: own.clone(), ..state })
                    .collect();
            }
            _ => return self.source(&path, state),
        }
        vec![state.with_status(Status::Success)]
    }

    pub(super) fn source(&mut self, path: &ImagePath, mut state: State) -> Vec<State> {
        let Some(script) = self.parse_file(path) else {
            return self.lose_track(
                format!("{path} is sourced, and is not in the image or cannot be parsed"),
                state,
            );
        };
        let outer = state.variables.get("BASH_SOURCE").cloned();
        state.set("BASH_SOURCE", path.to_string());
        let mut states = self.within(path.to_string(), |follower| follower.run(&script, state));
        for state in &mut states {
            state.put("BASH_SOURCE", outer.clone());
            if state.flow == Flow::Return {
                state.flow = Flow::Next;
            }
        }
        states
    }

    fn activate_conda(&mut self, tool: &str, name: Option<&str>, mut state: State) -> Vec<State> {
        let mut process = state.process(Vec::new());
        state.get("CONDA_DIR").into_iter().for_each(|base| process.env.set("CONDA_DIR", &base));
        let Some(prefix) = self.conda_prefix(&process, tool, name.or(Some("base"))) else {
            state.set("PATH", UNKNOWN.into());
            return self.lose_track(
                format!("{} activates a conda environment that is not in the image", self.place()),
                state,
            );
        };
        state.export_values(activation(&process, &prefix, "CONDA_PREFIX"));
        vec![state.with_status(Status::Success)]
    }
}

fn declare(builtin: &str, arguments: &[String], state: &mut State) {
    let (options, names): (Vec<_>, Vec<_>) =
        arguments.iter().partition(|word| word.starts_with('-'));
    for word in names {
        let (name, value) =
            word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
        if builtin == "local" && state.hidden.len() < 256 {
            state.hidden.push((name.to_owned(), state.variables.get(name).cloned()));
        }
        if value.is_some() || builtin == "local" {
            state.set(name, value.unwrap_or("").to_owned());
        }
        if builtin == "export" || options.iter().any(|option| option.contains('x')) {
            state.export(name);
        }
    }
}

fn set(arguments: &[String], state: &mut State) {
    let (mut words, mut replaces) = (arguments.iter().peekable(), false);
    while let Some(option) = words.next_if(|word| !replaces && word.starts_with(['-', '+'])) {
        let named = if option.contains('o') { words.next().map(String::as_str) } else { None };
        for (letter, name, flag) in [
            ('e', "errexit", &mut state.exits_on_failure),
            ('a', "allexport", &mut state.exports_all),
        ] {
            if option.contains(letter) || named == Some(name) {
                *flag = option.starts_with('-');
            }
        }
        replaces = option == "--";
    }
    if replaces || words.peek().is_some() {
        state.arguments = state.arguments[..1].iter().chain(words).cloned().collect();
    }
}

fn shift(count: Option<usize>, state: &mut State) {
    let (name, rest) = state.arguments.split_at(1);
    // An unknown word may stand for any number of them.
    let known = count.filter(|count| !rest.iter().take(*count).any(|word| word.contains(UNKNOWN)));
    state.arguments = match known {
        Some(count) => name.iter().chain(rest.get(count..).unwrap_or(rest)).cloned().collect(),
        None => [name[0].clone(), UNKNOWN.into()].into(),
    };
}
