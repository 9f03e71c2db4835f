//! The host's side of the ABI, and the limits on one call into a policy.

use super::Facts;
use crate::text;
use anyhow::{Context, Result, anyhow, bail, ensure};
use cudagate_sdk::ask::{Answer, Ask, Question};
use cudagate_sdk::guest::Message;
use serde::{Deserialize, Serialize};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use wasmtime::{Caller, InstancePre, Linker, Module, Store, StoreLimits, StoreLimitsBuilder, Trap};

/// Roughly instructions. The bundled policies use a few million.
const FUEL: u64 = 400_000_000;
const FUEL_PER_CALL: u64 = 1000;
const MAX_MEMORY: usize = 64 << 20;
pub const MAX_STACK: usize = 512 << 10;
const MAX_OUTPUT: usize = 256 << 10;
const MAX_QUESTIONS: usize = 256;
const MAX_ANSWERS_SIZE: usize = 1 << 20;
const MAX_LOG_LINES: usize = 200;
const MAX_LINE: usize = 500;

const FUNCTIONS: [&str; 5] = ["read", "write", "ask", "log", "fail"];
pub const DECIDE: &str = "cudagate_decide";

/// Where answers come from: the container's files, or a record of them.
pub trait Answers {
    /// Called before a policy's first question.
    fn begin(&self) {}

    /// An error stops the policy. `readable` is its `read` grant, which the path is within.
    fn answer(&self, question: &Question, readable: &[PathBuf]) -> Result<Answer>;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Asked {
    #[serde(flatten)]
    pub question: Question,
    pub answer: Answer,
}

/// What a policy did on the way to its answer.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct Trace {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<Asked>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
}

#[derive(Default)]
pub struct State {
    /// Absent outside a decision.
    input: Option<Facts>,
    settings: Arc<str>,
    answer: Arc<str>,
    answers: Option<Rc<dyn Answers>>,
    readable: Vec<PathBuf>,
    answered_bytes: usize,
    output: Vec<u8>,
    trace: Trace,
    limits: StoreLimits,
    /// Why a host function stopped the guest.
    failure: Option<anyhow::Error>,
}

impl State {
    pub fn with_settings(settings: Arc<str>) -> Self {
        Self { settings, ..Self::default() }
    }

    pub fn with_input(
        self,
        input: Facts,
        answers: Rc<dyn Answers>,
        readable: Vec<PathBuf>,
    ) -> Self {
        Self { input: Some(input), answers: Some(answers), readable, ..self }
    }

    /// Copies as much of a message as fits, and returns its full length.
    fn read(&self, number: u32, mut buffer: &mut [u8]) -> u32 {
        let pieces: &[&str] = match (Message::numbered(number), &self.input) {
            (Some(Message::Settings), _) => &[&self.settings],
            (Some(Message::Answer), _) => &[&self.answer],
            (Some(Message::Input), Some(input)) => &input.whole(),
            (Some(Message::BriefInput), Some(input)) => &input.brief(),
            (Some(Message::Python), Some(input)) => &[input.python()],
            (Some(Message::Toolkit), Some(input)) => &[input.toolkit()],
            _ => &[],
        };
        for piece in pieces {
            _ = std::io::Write::write(&mut buffer, piece.as_bytes());
        }
        pieces.iter().map(|piece| piece.len() as u32).sum()
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        ensure!(
            self.output.len() + bytes.len() <= MAX_OUTPUT,
            "it wrote more than {} KiB",
            MAX_OUTPUT >> 10
        );
        self.output.extend(bytes);
        Ok(())
    }

    fn ask(&mut self, bytes: &[u8]) -> Result<()> {
        ensure!(
            self.trace.questions.len() < MAX_QUESTIONS,
            "it asked more than {MAX_QUESTIONS} questions"
        );
        ensure!(bytes.len() <= 16 << 10, "it asked a question of more than 16 KiB");
        let question: Question =
            serde_json::from_slice(bytes).context("it asked a malformed question")?;
        let path = Path::new(&question.path);
        let granted = || {
            !path.components().any(|part| part == Component::ParentDir)
                && self.readable.iter().any(|grant| path.starts_with(grant))
        };
        ensure!(
            question.ask != Ask::Read || granted(),
            "it has no `read` grant for {}",
            question.path
        );
        let answers = self.answers.as_ref().context("it asked a question outside a decision")?;
        if self.trace.questions.is_empty() {
            answers.begin();
        }
        let answer = answers.answer(&question, &self.readable)?;
        self.answer = serde_json::to_string(&answer)?.into();
        self.answered_bytes += self.answer.len() + bytes.len();
        ensure!(
            self.answered_bytes <= MAX_ANSWERS_SIZE,
            "its questions and answers come to more than {} MiB",
            MAX_ANSWERS_SIZE >> 20
        );
        self.trace.questions.push(Asked { question, answer });
        Ok(())
    }

    fn log(&mut self, bytes: &[u8]) -> Result<()> {
        if self.trace.log.len() < MAX_LOG_LINES {
            self.trace.log.push(line(bytes));
        }
        Ok(())
    }

    fn fail(&mut self, bytes: &[u8]) -> Result<()> {
        bail!("{}", line(bytes).replace("\\n", " "))
    }
}

fn line(bytes: &[u8]) -> String {
    text::printable(&String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_LINE)])).into_owned()
}

pub fn error(error: wasmtime::Error) -> anyhow::Error {
    anyhow!("{error:#}")
}

/// Hands a host function a range of the guest's memory. Copying costs fuel like any other work.
fn with_memory<T>(
    caller: &mut Caller<'_, State>,
    start: u32,
    length: u32,
    body: impl FnOnce(&mut State, &mut [u8]) -> Result<T>,
) -> wasmtime::Result<T> {
    let fuel = caller
        .get_fuel()?
        .checked_sub(FUEL_PER_CALL + u64::from(length) / 4)
        .ok_or(Trap::OutOfFuel)?;
    caller.set_fuel(fuel)?;
    let memory = caller
        .get_export("memory")
        .and_then(|export| export.into_memory())
        .ok_or(Trap::MemoryOutOfBounds)?;
    let (memory, state) = memory.data_and_store_mut(caller);
    let bytes = memory
        .get_mut(start as usize..start as usize + length as usize)
        .ok_or(Trap::MemoryOutOfBounds)?;
    body(state, bytes).map_err(|failure| {
        state.failure = Some(failure);
        Trap::Interrupt.into()
    })
}

pub fn linker(engine: &wasmtime::Engine) -> Result<Linker<State>> {
    let mut linker = Linker::new(engine);
    let read = |mut caller: Caller<'_, State>, message: u32, start: u32, capacity: u32| {
        with_memory(&mut caller, start, capacity, |state, buffer| Ok(state.read(message, buffer)))
    };
    linker.func_wrap("cudagate", "read", read).map_err(error)?;
    type Sink = fn(&mut State, &[u8]) -> Result<()>;
    let sinks: [(&str, Sink); 4] =
        [("write", State::write), ("ask", State::ask), ("log", State::log), ("fail", State::fail)];
    for (name, sink) in sinks {
        let function = move |mut caller: Caller<'_, State>, start: u32, length: u32| {
            with_memory(&mut caller, start, length, |state, bytes| sink(state, bytes))
        };
        linker.func_wrap("cudagate", name, function).map_err(error)?;
    }
    Ok(linker)
}

pub fn link(linker: &Linker<State>, module: &Module) -> Result<InstancePre<State>> {
    if let Some(import) = module
        .imports()
        .find(|import| import.module() != "cudagate" || !FUNCTIONS.contains(&import.name()))
    {
        bail!(
            "it imports {}.{}, and a policy may import only cudagate's own functions",
            import.module(),
            import.name()
        );
    }
    for export in [DECIDE, "memory"] {
        ensure!(module.get_export(export).is_some(), "it does not export `{export}`");
    }
    linker.instantiate_pre(module).map_err(error)
}

/// Calls an export of a new instance, and returns what it wrote.
pub fn call(module: &InstancePre<State>, export: &str, state: State) -> (Result<Vec<u8>>, Trace) {
    let limits = StoreLimitsBuilder::new()
        .memory_size(MAX_MEMORY)
        .memories(1)
        .tables(1)
        .table_elements(100_000);
    let mut store = Store::new(
        module.module().engine(),
        State { limits: limits.trap_on_grow_failure(true).build(), ..state },
    );
    store.limiter(|state| &mut state.limits);
    let result = (|| {
        store.set_fuel(FUEL)?;
        module
            .instantiate(&mut store)?
            .get_typed_func::<(), ()>(&mut store, export)?
            .call(&mut store, ())
    })();
    let State { output, trace, failure, .. } = store.into_data();
    let result = result.map(|()| output).map_err(|stopped| {
        match (failure, stopped.downcast_ref::<Trap>()) {
            (Some(failure), _) => failure,
            (_, Some(Trap::OutOfFuel)) => {
                anyhow!("it ran out of fuel ({FUEL} instructions), as an endless loop does")
            }
            (_, Some(Trap::StackOverflow)) => {
                anyhow!("it overflowed its stack of {} KiB", MAX_STACK >> 10)
            }
            (_, Some(trap)) => anyhow!("it trapped: {trap}"),
            _ if format!("{stopped:#}").contains("memory") => {
                anyhow!("it wanted more than {} MiB of memory", MAX_MEMORY >> 20)
            }
            _ => error(stopped),
        }
    });
    (result, trace)
}
