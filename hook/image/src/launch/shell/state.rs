//! A shell at one point of one branch.

use crate::launch::{Ending, Status, UNKNOWN};
use crate::{ImageRoot, Process};
use cudagate_formats::Env;
use cudagate_formats::shell::Node;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

/// An array is kept as one value, with this before each element.
pub const ELEMENT: char = '\u{1}';
pub const MAX_VALUE: usize = 32 << 10;
const MAX_VARIABLES: usize = 512;
/// What the shell or the runtime sets to something that the image does not tell.
const SET_AT_RUN_TIME: [&str; 9] =
    ["HOSTNAME", "RANDOM", "SECONDS", "PPID", "LINENO", "BASH", "BASH_VERSION", "OSTYPE", "SHLVL"];

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Next,
    Break,
    Continue,
    Return,
    Exit,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Variable {
    pub value: Option<Rc<str>>,
    pub is_exported: bool,
}

#[derive(Clone)]
pub struct State {
    pub inherited: Rc<Env>,
    pub uid: u32,
    pub variables: Rc<BTreeMap<String, Variable>>,
    pub functions: Rc<BTreeMap<String, Rc<Node>>>,
    /// The variables that the current function has made local, as they were before.
    pub hidden: Vec<(String, Option<Variable>)>,
    /// From `$0` on.
    pub arguments: Rc<[String]>,
    pub cwd: String,
    /// `set -e`
    pub exits_on_failure: bool,
    /// `set -a`
    pub exports_all: bool,
    /// Whether the status is about to be tested, which suspends `set -e`.
    pub is_tested: bool,
    /// What has been printed, inside a command substitution.
    pub output: Option<String>,
    pub flow: Flow,
    /// Of the latest command.
    pub ending: Ending,
    /// The runs that must have succeeded for the script to be here.
    pub succeeded: BTreeSet<usize>,
}

impl State {
    pub fn new(process: &Process, root: &ImageRoot) -> Self {
        let mut state = Self {
            inherited: process.env.clone().into(),
            uid: process.uid,
            variables: Rc::default(),
            functions: Rc::default(),
            hidden: Vec::new(),
            arguments: Rc::default(),
            cwd: if process.cwd.is_empty() { "/".into() } else { process.cwd.clone() },
            exits_on_failure: false,
            exports_all: false,
            is_tested: false,
            output: None,
            flow: Flow::Next,
            ending: Ending::default(),
            succeeded: BTreeSet::new(),
        };
        state.export_values([
            ("HOME", process.home(root).to_string()),
            ("PATH", process.path_list().to_owned()),
        ]);
        state
    }

    pub fn get(&self, name: &str) -> Option<String> {
        match (self.variables.get(name), name) {
            (Some(variable), _) => variable.value.as_deref().map(str::to_owned),
            (_, "PWD") => Some(self.cwd.clone()),
            (_, "UID" | "EUID") => Some(self.uid.to_string()),
            _ if SET_AT_RUN_TIME.contains(&name) => Some(UNKNOWN.into()),
            _ => self.inherited.get(name).map(str::to_owned),
        }
    }

    pub fn put(&mut self, name: &str, variable: Option<Variable>) {
        let variables = Rc::make_mut(&mut self.variables);
        match variable {
            Some(variable) => _ = variables.insert(name.to_owned(), variable),
            None => _ = variables.remove(name),
        }
    }

    pub fn set(&mut self, name: &str, value: String) {
        let is_exported = self
            .variables
            .get(name)
            .map_or(self.inherited.get(name).is_some(), |known| known.is_exported);
        let value = if value.len() > MAX_VALUE || self.variables.len() > MAX_VARIABLES {
            UNKNOWN.into()
        } else {
            value
        };
        self.put(
            name,
            Some(Variable {
                value: Some(value.into()),
                is_exported: is_exported || self.exports_all,
            }),
        );
    }

    pub fn export(&mut self, name: &str) {
        self.put(name, Some(Variable { value: self.get(name).map(Rc::from), is_exported: true }));
    }

    pub fn export_values(&mut self, values: impl IntoIterator<Item = (&'static str, String)>) {
        for (name, value) in values {
            self.set(name, value);
            self.export(name);
        }
    }

    /// The runs that have succeeded if the latest command has.
    pub fn needs(&self) -> BTreeSet<usize> {
        &self.succeeded | &self.ending.needed
    }

    /// What a command started here gets.
    pub fn process(&self, args: Vec<String>) -> Process {
        let mut env = Env::clone(&self.inherited);
        for (name, variable) in &*self.variables {
            match variable.value.as_ref().filter(|_| variable.is_exported) {
                Some(value) => env.set(name, value),
                None => env.remove(name),
            }
        }
        Process { args, env, cwd: self.cwd.clone(), uid: self.uid }
    }

    pub fn print(&mut self, text: &str) {
        if let Some(output) = &mut self.output {
            *output = if output.len() + text.len() > MAX_VALUE {
                UNKNOWN.into()
            } else {
                format!("{output}{text}")
            };
        }
    }

    /// After a builtin, which leaves the last program as the last.
    pub fn with_status(mut self, status: Status) -> Self {
        self.ending.status = status;
        self.ending.needed.clear();
        self
    }

    /// After a command that may have started programs.
    pub fn after(mut self, mut ending: Ending) -> Self {
        if ending.last.is_empty() {
            ending.last = std::mem::take(&mut self.ending.last);
        }
        Self { ending, ..self }
    }

    /// The state in which the latest command has succeeded, and that in which it has failed.
    pub fn split(self) -> (Option<Self>, Option<Self>) {
        let failed = (self.ending.status != Status::Success)
            .then(|| self.clone().with_status(Status::Failure));
        let succeeded = self.needs();
        (
            (self.ending.status != Status::Failure)
                .then(|| Self { succeeded, ..self }.with_status(Status::Success)),
            failed,
        )
    }

    /// Whether the two would go on alike.
    pub fn is_like(&self, other: &Self) -> bool {
        let same_functions = || {
            let mut pairs = self.functions.iter().zip(&*other.functions);
            self.functions.len() == other.functions.len()
                && pairs.all(|(a, b)| a.0 == b.0 && Rc::ptr_eq(a.1, b.1))
        };
        let small = |state: &Self| {
            (state.flow, state.ending.status, state.exits_on_failure, state.exports_all)
        };
        small(self) == small(other)
            && (self.flow == Flow::Exit
                || self.variables == other.variables
                    && self.arguments == other.arguments
                    && self.cwd == other.cwd
                    && same_functions())
            && self.output == other.output
    }

    /// Keeps only what holds of both.
    pub fn merge(&mut self, other: Self) {
        self.ending.needed = &self.needs() & &other.needs();
        self.succeeded = &self.succeeded & &other.succeeded;
        self.ending.last.extend(other.ending.last);
        if self.ending.status != other.ending.status {
            self.ending.status = Status::Unknown;
        }
        let names: BTreeSet<_> =
            self.variables.keys().chain(other.variables.keys()).cloned().collect();
        for name in names.iter().filter(|_| self.variables != other.variables).collect::<Vec<_>>() {
            let (own, theirs) = (self.variables.get(name), other.variables.get(name));
            if own != theirs {
                let is_exported =
                    own.into_iter().chain(theirs).any(|variable| variable.is_exported);
                self.put(
                    name,
                    Some(Variable { value: Some(UNKNOWN.to_string().into()), is_exported }),
                );
            }
        }
        if self.arguments != other.arguments {
            self.arguments = [self.arguments[0].clone(), UNKNOWN.into()].into();
        }
        if self.cwd != other.cwd {
            self.cwd = UNKNOWN.into();
        }
        if self.output != other.output {
            self.output = Some(UNKNOWN.into());
        }
        self.exits_on_failure &= other.exits_on_failure;
    }
}
