//! What a Python interpreter is told to run.

use super::execute::installs;
use super::{Ending, Follower, UNKNOWN};
use crate::{ImageFile, Process};
use cudagate_formats::ImagePath;
use std::rc::Rc;

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub enum Entry {
    Script(ImagePath),
    Module(String),
    Code(String),
    /// It is made at run time, or typed in.
    Unknown,
}

pub fn is_interpreter(name: &str) -> bool {
    name.strip_prefix("python").is_some_and(|version| {
        version.trim_end_matches(['t', 'm']).chars().all(|c| c.is_ascii_digit() || c == '.')
    })
}

fn is_interactive(name: &str) -> bool {
    name.starts_with("jupyter")
        || matches!(
            name,
            "notebook" | "ipython" | "IPython" | "ipykernel" | "ipykernel_launcher" | "marimo"
        )
}

/// Programs that start a script on each GPU.
fn starts_workers(name: &str) -> bool {
    matches!(
        name,
        "torchrun"
            | "torch.distributed.run"
            | "torch.distributed.launch"
            | "accelerate"
            | "deepspeed"
    )
}

/// The entry, and the words after it.
fn entry<'a>(process: &Process, mut words: &'a [String]) -> (Entry, &'a [String]) {
    while let [word, rest @ ..] = words {
        words = rest;
        let Some(letters) = word.strip_prefix('-') else {
            return (process.resolve(word).map_or(Entry::Unknown, Entry::Script), rest);
        };
        let Some(place) = letters.find(['c', 'm', 'W', 'X']).filter(|_| !letters.starts_with('-'))
        else {
            if letters.is_empty() {
                break;
            }
            continue;
        };
        let mut value = &letters[place + 1..];
        if let ("", [next, rest @ ..]) = (value, words) {
            (value, words) = (next, rest);
        }
        match &letters[place..=place] {
            "c" | "m" if value.contains(UNKNOWN) => break,
            "c" => return (Entry::Code(value.to_owned()), words),
            "m" => return (Entry::Module(value.to_owned()), words),
            _ => {}
        }
    }
    (Entry::Unknown, words)
}

impl Follower<'_> {
    pub(super) fn python(
        &mut self,
        invoked: ImagePath,
        executable: Rc<ImageFile>,
        process: Process,
    ) -> Ending {
        if matches!(&process.args[1..], [only] if only == "--version" || only == "-V") {
            return Ending::default();
        }
        let (mut entry, rest) = entry(&process, &process.args[1..]);
        let name = match &entry {
            Entry::Script(path) => path.name().to_owned(),
            Entry::Module(name) => name.clone(),
            _ => String::new(),
        };
        if installs(&name, rest) {
            return self.note_installation();
        }
        if starts_workers(&name) {
            let script = rest
                .iter()
                .find(|word| word.ends_with(".py"))
                .and_then(|word| process.resolve(word));
            entry = script.map_or(entry, Entry::Script);
        } else if is_interactive(&name) {
            self.open(format!("{name} runs whatever is typed into it"));
        }
        self.record(invoked, executable, process, Some(entry))
    }
}
