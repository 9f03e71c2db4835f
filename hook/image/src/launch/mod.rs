//! Follows a container's command to the programs that it may run, without running anything.
//!
//! What cannot be followed is open, never guessed.

mod environments;
mod execute;
mod python;
mod shell;
mod supervisors;
mod wrappers;

pub use execute::INTERPRETERS;
pub use python::Entry;

use crate::{ImageFile, Process, Reader};
use cudagate_formats::ImagePath;
use cudagate_formats::shell::Node;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

/// Stands for the part of a word that is not known. No real argument or variable can hold it.
pub const UNKNOWN: char = '\0';
/// Commands, and kilobytes of the values that they copy.
const MAX_STEPS: usize = 60_000;
const MAX_RUNS: usize = 128;
/// Scripts, wrappers, functions and compound commands inside one another.
const MAX_DEPTH: usize = 64;

/// A program that may run.
pub struct Run {
    /// The path that it is run by. A virtual environment is known by this, not by the file.
    pub invoked: ImagePath,
    pub executable: Rc<ImageFile>,
    /// What it gets on each branch that leads to it. Never empty.
    pub processes: Vec<Process>,
    /// What it is told to run, if it is Python.
    pub python: Option<Entry>,
    /// The scripts and wrappers before it. No argument is among them, since one may hold a secret.
    pub chain: Vec<String>,
    /// Whether the container fails unless this has succeeded.
    pub is_certain: bool,
    /// Whether the script carries on if it fails.
    pub is_tolerated: bool,
    /// Whether it may be the last thing that the container does, or stay running beside that.
    pub is_main: bool,
}

#[derive(Default)]
pub struct Launch {
    pub runs: Vec<Run>,
    /// Why anything else may run too.
    pub open: Option<String>,
    /// The file names of the commands, whether or not the image has them.
    pub names: Vec<String>,
    /// Each value that `LD_LIBRARY_PATH` has for some command.
    pub library_paths: BTreeSet<String>,
    /// The first shell that reads a script.
    pub shell: Option<Rc<ImageFile>>,
}

impl Launch {
    /// The run that the container is most likely there for.
    pub fn primary(&self) -> Option<&Run> {
        self.runs
            .iter()
            .filter(|run| run.is_main)
            .max_by_key(|run| (run.is_certain, run.python.is_some()))
    }
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Status {
    #[default]
    Success,
    Failure,
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Work {
    /// By its index in [`Launch::runs`].
    Run(usize),
    /// Something that leaves the launch open if it is what the container is there for.
    Doubt(Rc<str>),
}

/// How a command ends.
#[derive(Debug, Default, Clone, PartialEq)]
struct Ending {
    status: Status,
    /// The runs that have succeeded if it has.
    needed: BTreeSet<usize>,
    /// What it may have done last.
    last: BTreeSet<Work>,
}

impl Ending {
    fn unknown() -> Self {
        Self { status: Status::Unknown, ..Self::default() }
    }

    fn doubt(reason: String) -> Self {
        Self { last: [Work::Doubt(reason.into())].into(), ..Self::unknown() }
    }
}

struct Follower<'a> {
    reader: &'a Reader,
    launch: Launch,
    chain: Vec<String>,
    background: BTreeSet<Work>,
    /// How many enclosing commands carry on if this one fails.
    tolerance: usize,
    depth: usize,
    steps: usize,
    parsed_bytes: usize,
    scripts: HashMap<String, Option<Rc<Node>>>,
    /// Whether anything so far may have made files.
    has_written: bool,
    /// Whether packages have been installed, so that the image no longer says what runs.
    has_installed: bool,
    /// Paths that a script looked for and the image lacks.
    tested: BTreeSet<ImagePath>,
}

impl<'a> Follower<'a> {
    fn new(reader: &'a Reader) -> Self {
        Self {
            reader,
            launch: Launch::default(),
            chain: Vec::new(),
            background: BTreeSet::new(),
            tolerance: 0,
            depth: 0,
            steps: 0,
            parsed_bytes: 0,
            scripts: HashMap::new(),
            has_written: false,
            has_installed: false,
            tested: BTreeSet::new(),
        }
    }
}

/// The variables of a shell that has sourced these scripts, without the parts that cannot be told.
pub fn exported(
    reader: &Reader,
    process: &Process,
    scripts: &[ImagePath],
) -> cudagate_formats::Env {
    let env = Follower::new(reader).source_all(process, scripts);
    cudagate_formats::Env::parse(env.all().iter().filter_map(|(name, value)| {
        let known: Vec<_> = value.split(':').filter(|item| !item.contains(UNKNOWN)).collect();
        (!known.is_empty()).then(|| format!("{name}={}", known.join(":")))
    }))
}

pub fn follow(reader: &Reader, process: &Process) -> Launch {
    let mut follower = Follower::new(reader);
    let ending = follower.execute(process.clone());
    if ending.status == Status::Failure {
        follower.open("the script fails with what the image holds".into());
    }
    for work in ending.last.iter().chain(&std::mem::take(&mut follower.background)) {
        match work {
            Work::Run(index) => follower.launch.runs[*index].is_main = true,
            Work::Doubt(reason) => _ = follower.open(reason.to_string()),
        }
    }
    // Branches that were given up may have led anywhere.
    if follower.steps <= MAX_STEPS && !follower.has_installed {
        ending.needed.iter().for_each(|index| follower.launch.runs[*index].is_certain = true);
    }
    follower.launch
}

impl Follower<'_> {
    fn open(&mut self, reason: String) -> Ending {
        let reason = reason.replace(UNKNOWN, "…");
        self.launch
            .open
            .get_or_insert_with(|| cudagate_formats::text::shorten(&reason, 300).into_owned());
        Ending::unknown()
    }

    /// Charges for a command that copies so many bytes, and returns whether to go on.
    fn proceed(&mut self, bytes: usize) -> bool {
        self.steps += 1 + bytes / 1024;
        if self.depth > MAX_DEPTH || !self.reader.root.budget.proceed() {
            self.steps = MAX_STEPS + 1;
        }
        if self.steps > MAX_STEPS {
            self.open("its scripts are too long or too deeply nested to follow".into());
        }
        self.steps <= MAX_STEPS
    }

    /// Follows something as a step of the chain.
    fn within<T>(&mut self, step: String, follow: impl FnOnce(&mut Self) -> T) -> T {
        self.chain.push(step);
        self.depth += 1;
        let result = follow(self);
        self.depth -= 1;
        self.chain.pop();
        result
    }

    fn record(
        &mut self,
        invoked: ImagePath,
        executable: Rc<ImageFile>,
        process: Process,
        python: Option<Entry>,
    ) -> Ending {
        let (runs, is_tolerated) = (&mut self.launch.runs, self.tolerance > 0);
        let is_same = |run: &Run| {
            Rc::ptr_eq(&run.executable, &executable)
                && run.python == python
                && (python.is_none() || run.invoked == invoked)
        };
        let index = runs.iter().position(is_same).unwrap_or(runs.len());
        match runs.get_mut(index) {
            Some(run) => {
                run.is_tolerated &= is_tolerated;
                if run.processes.len() < 4 && !run.processes.contains(&process) {
                    run.processes.push(process);
                }
            }
            None if index == MAX_RUNS => {
                return self.open(format!("it may run more than {MAX_RUNS} programs"));
            }
            None => {
                let (processes, chain) = (vec![process], self.chain.clone());
                runs.push(Run {
                    invoked,
                    executable,
                    processes,
                    python,
                    chain,
                    is_certain: false,
                    is_tolerated,
                    is_main: false,
                });
            }
        }
        Ending { status: Status::Unknown, needed: [index].into(), last: [Work::Run(index)].into() }
    }
}
