//! Lists, pipes, branches and loops.

use super::state::{Flow, State};
use crate::launch::{Ending, Follower, Status, UNKNOWN};
use cudagate_formats::shell::{Connector, Node, Word};

/// Beyond this many branches, they are merged, and what differs between them becomes unknown.
const MAX_STATES: usize = 16;
const MAX_ROUNDS: usize = 64;

fn add(states: &mut Vec<State>, state: State) {
    let is_full = states.len() >= MAX_STATES;
    let alike = states.iter().position(|known| known.is_like(&state));
    match alike.or_else(|| states.iter().rposition(|known| is_full && known.flow == state.flow)) {
        Some(index) => states[index].merge(state),
        None => states.push(state),
    }
}

fn joined(lists: impl IntoIterator<Item = Vec<State>>) -> Vec<State> {
    let mut all = Vec::new();
    lists.into_iter().flatten().for_each(|state| add(&mut all, state));
    all
}

/// The states after a test.
#[derive(Default)]
struct Tested {
    passed: Vec<State>,
    failed: Vec<State>,
    /// Those in which it left the script, the function or the loop.
    left: Vec<State>,
}

impl Tested {
    fn of(states: Vec<State>) -> Self {
        let mut tested = Self::default();
        for state in states {
            if state.flow != Flow::Next {
                tested.left.push(state);
                continue;
            }
            let (passed, failed) = state.split();
            tested.passed.extend(passed);
            tested.failed.extend(failed);
        }
        tested
    }
}

impl Follower<'_> {
    /// Takes each state that is still going one step further.
    pub(super) fn each(
        &mut self,
        states: Vec<State>,
        mut step: impl FnMut(&mut Self, State) -> Vec<State>,
    ) -> Vec<State> {
        joined(
            states.into_iter().map(|state| {
                if state.flow == Flow::Next { step(self, state) } else { vec![state] }
            }),
        )
    }

    fn run_all(&mut self, node: &Node, states: Vec<State>) -> Vec<State> {
        self.each(states, |follower, state| follower.run(node, state))
    }

    pub(super) fn run(&mut self, node: &Node, state: State) -> Vec<State> {
        if !self.proceed(64 * state.variables.len()) {
            return vec![State { flow: Flow::Exit, ..state.with_status(Status::Unknown) }];
        }
        self.depth += 1;
        let states = self.step(node, state);
        self.depth -= 1;
        if !matches!(node, Node::Simple { .. } | Node::Pipe(_) | Node::Subshell(_) | Node::Test(..))
        {
            return states;
        }
        self.each(states, |_, state| {
            if !state.exits_on_failure || state.is_tested {
                return vec![state];
            }
            let (passed, failed) = state.split();
            passed
                .into_iter()
                .chain(failed.map(|state| State { flow: Flow::Exit, ..state }))
                .collect()
        })
    }

    fn step(&mut self, node: &Node, mut state: State) -> Vec<State> {
        match node {
            Node::Simple { assignments, words } => self.simple(assignments, words, state),
            Node::Sequence(nodes) if nodes.is_empty() => vec![state.with_status(Status::Success)],
            Node::Sequence(nodes) => {
                nodes.iter().fold(vec![state], |states, node| self.run_all(node, states))
            }
            Node::AndOr(first, rest) => self.and_or(first, rest, state),
            Node::Not(inner) => {
                let Tested { passed, failed, left } = self.test_with(inner, vec![state], true);
                let with = |states: Vec<State>, status| {
                    states.into_iter().map(|state| state.with_status(status)).collect()
                };
                joined([with(passed, Status::Failure), with(failed, Status::Success), left])
            }
            Node::Pipe(nodes) => {
                let parts: Vec<_> = nodes
                    .iter()
                    .map(|node| self.apart(node, State { output: None, ..state.clone() }))
                    .collect();
                state.print(&UNKNOWN.to_string());
                vec![state.after(Ending {
                    last: parts.into_iter().flat_map(|part| part.last).collect(),
                    ..Ending::unknown()
                })]
            }
            Node::Background(inner) => {
                let ending = self.apart(inner, state.clone());
                self.background.extend(ending.last);
                vec![state.with_status(Status::Success)]
            }
            Node::Subshell(inner) => {
                let inside = |end: State| State {
                    output: end.output,
                    ending: end.ending,
                    succeeded: end.succeeded,
                    ..state.clone()
                };
                joined([self.run(inner, state.clone()).into_iter().map(inside).collect()])
            }
            Node::Redirected { command: inner, to_file } => {
                self.has_written |= to_file;
                let output = state.output.take();
                self.run(inner, state)
                    .into_iter()
                    .map(|state| State { output: output.clone(), ..state })
                    .collect()
            }
            Node::If(condition, then, otherwise) => {
                let Tested { passed, failed, left } = self.test_with(condition, vec![state], true);
                let nothing = Node::Sequence(Vec::new());
                joined([
                    self.run_all(then, passed),
                    self.run_all(otherwise.as_deref().unwrap_or(&nothing), failed),
                    left,
                ])
            }
            Node::While(condition, body) => self.repeat(condition, body, state),
            Node::For(name, words, body) => self.for_each(name, words, body, state),
            Node::Case(word, arms) => self.case(word, arms, state),
            Node::Function(name, body) => {
                std::rc::Rc::make_mut(&mut state.functions).insert(name.clone(), body.clone());
                vec![state.with_status(Status::Success)]
            }
            Node::Test(operator, words) => {
                let status = self.extended_test(operator, words, &mut state);
                vec![state.with_status(status)]
            }
            Node::Arithmetic => vec![state.with_status(Status::Unknown)],
            Node::Unknown => {
                self.lose_track(format!("{} has a form that is not followed", self.place()), state)
            }
        }
    }

    /// In a process of its own, beside others.
    fn apart(&mut self, node: &Node, state: State) -> Ending {
        Self::conclude(self.run(node, State { ending: Ending::default(), ..state }))
    }

    fn test_with(&mut self, node: &Node, states: Vec<State>, tolerates: bool) -> Tested {
        self.tolerance += usize::from(tolerates);
        let states = self.each(states, |follower, state| {
            let is_tested = state.is_tested;
            let states = follower.run(node, State { is_tested: true, ..state });
            states.into_iter().map(|state| State { is_tested, ..state }).collect()
        });
        self.tolerance -= usize::from(tolerates);
        Tested::of(states)
    }

    fn and_or(&mut self, first: &Node, rest: &[(Connector, Node)], state: State) -> Vec<State> {
        let last_or = rest.iter().rposition(|(connector, _)| *connector == Connector::Or);
        let mut so_far = self.test_with(first, vec![state], last_or.is_some());
        for (index, (connector, node)) in rest.iter().enumerate() {
            let going = std::mem::take(match connector {
                Connector::And => &mut so_far.passed,
                Connector::Or => &mut so_far.failed,
            });
            if index + 1 == rest.len() {
                so_far.left.extend(self.run_all(node, going));
                break;
            }
            let Tested { passed, failed, left } =
                self.test_with(node, going, last_or > Some(index));
            so_far = Tested {
                passed: joined([so_far.passed, passed]),
                failed: joined([so_far.failed, failed]),
                left: joined([so_far.left, left]),
            };
        }
        joined([so_far.passed, so_far.failed, so_far.left])
    }

    /// One round of a loop. Returns the states that go on to the next, and adds the others to `done`.
    fn round(&mut self, body: &Node, states: Vec<State>, done: &mut Vec<State>) -> Vec<State> {
        let mut going = Vec::new();
        for state in self.run_all(body, states) {
            match state.flow {
                Flow::Next | Flow::Continue => add(&mut going, State { flow: Flow::Next, ..state }),
                Flow::Break => add(done, State { flow: Flow::Next, ..state }),
                _ => add(done, state),
            }
        }
        going
    }

    fn repeat(&mut self, condition: &Node, body: &Node, state: State) -> Vec<State> {
        let (mut going, mut seen, mut done) = (vec![state], Vec::<State>::new(), Vec::new());
        for _ in 0..MAX_ROUNDS {
            seen.extend(going.iter().cloned());
            let Tested { passed, failed, left } = self.test_with(condition, going, true);
            let is_endless = failed.is_empty();
            done = joined([
                done,
                failed.into_iter().map(|state| state.with_status(Status::Success)).collect(),
                left,
            ]);
            let again = self.round(body, passed, &mut done);
            let (old, new): (Vec<_>, _) =
                again.into_iter().partition(|state| seen.iter().any(|known| known.is_like(state)));
            // A loop that never ends is the last thing that the script does.
            if is_endless && done.iter().all(|state| state.flow != Flow::Next) {
                old.into_iter().for_each(|state| {
                    add(&mut done, State { flow: Flow::Exit, ..state.with_status(Status::Success) })
                });
            }
            going = new;
            if going.is_empty() {
                return done;
            }
        }
        let lost = self.each(going, |follower, state| {
            follower.lose_track(format!("{} loops for too long", follower.place()), state)
        });
        joined([done, lost])
    }

    fn for_each(
        &mut self,
        name: &str,
        words: &[Word],
        body: &Node,
        mut state: State,
    ) -> Vec<State> {
        let values = self.fields(words, &mut state);
        let (mut going, mut done) = (vec![state.with_status(Status::Success)], Vec::new());
        for value in values {
            // An unknown word may stand for none.
            let skipping = if value.contains(UNKNOWN) { going.clone() } else { Vec::new() };
            going.iter_mut().for_each(|state| state.set(name, value.clone()));
            going = joined([self.round(body, going, &mut done), skipping]);
        }
        joined([done, going])
    }

    fn case(&mut self, word: &Word, arms: &[(Vec<Word>, Node)], mut state: State) -> Vec<State> {
        let (value, mut done) = (self.text(word, &mut state), Vec::new());
        for (patterns, body) in arms {
            let fits: Vec<_> = patterns
                .iter()
                .map(|pattern| self.pattern(pattern, &mut state).fits(&value))
                .collect();
            if fits.iter().any(|fits| *fits != Some(false)) {
                done = joined([done, self.run(body, state.clone())]);
            }
            if fits.contains(&Some(true)) {
                return done;
            }
        }
        joined([done, vec![state.with_status(Status::Success)]])
    }
}
