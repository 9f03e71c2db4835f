//! Judges a recorded start again.

use super::Record;
use crate::engine::{Answers, Asked};
use crate::host::{Node, SetFiles};
use crate::pipeline;
use crate::plan::{Judgement, Panel, Sources};
use anyhow::{Context, Result};
use cudagate_sdk::ask::{Answer, Question};
use cudagate_sdk::{Input, Source, Version};
use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

/// What is to be different from when the record was made.
#[derive(Default)]
pub struct Supposing {
    pub driver: Option<Version>,
    /// The compat sets to use in place of the recorded ones.
    pub store: Option<Vec<SetFiles>>,
}

/// The answers that were given at the time, to whichever policy.
#[derive(Default)]
pub struct Recorded {
    asked: Vec<Asked>,
    unanswered: RefCell<Option<Question>>,
}

impl Recorded {
    pub fn of(record: &Record) -> Rc<Self> {
        let asked =
            record.policies.iter().flat_map(|run| run.trace.questions.iter().cloned()).collect();
        Rc::new(Self { asked, unanswered: RefCell::default() })
    }
}

impl Answers for Recorded {
    fn answer(&self, question: &Question, _: &[PathBuf]) -> Result<Answer> {
        let known = self.asked.iter().find(|asked| asked.question == *question);
        if known.is_none() {
            self.unanswered.replace(Some(question.clone()));
        }
        known
            .map(|asked| asked.answer.clone())
            .with_context(|| format!("the record has no answer about {}", question.path))
    }
}

impl Supposing {
    pub fn input(&self, recorded: &Input) -> Input {
        let mut input = recorded.clone();
        if self.driver.is_none() && self.store.is_none() {
            return input;
        }
        let on_host = recorded.driver_sets.iter().filter(|set| set.id.source != Source::Image);
        let mut node = Node { host: recorded.host.clone(), ..Node::default() };
        node.sets =
            on_host.map(|facts| SetFiles { facts: facts.clone(), ..SetFiles::default() }).collect();
        if let Some(store) = &self.store {
            node.sets.retain(|set| set.facts.id.source == Source::Host);
            node.sets.extend(store.iter().cloned().map(|mut set| {
                let then = recorded
                    .driver_set(&set.facts.id)
                    .filter(|then| then.version == set.facts.version);
                set.facts = then.cloned().unwrap_or(set.facts);
                set
            }));
        }
        let new_driver =
            self.driver.as_ref().filter(|driver| recorded.host.driver.as_ref() != Some(driver));
        if let Some(driver) = new_driver {
            node = node.with_driver(driver);
        }
        pipeline::place_on(&mut input, &node);
        if new_driver.is_none() {
            input.nvml_lacks.clone_from(&recorded.nvml_lacks);
        }
        input
    }
}

/// The error is a question that the record cannot answer, which makes the outcome unknown.
pub fn replay(
    record: &Record,
    panel: &Panel,
    supposing: &Supposing,
) -> Result<Judgement, Question> {
    let answers = Recorded::of(record);
    let judgement =
        panel.judge(&supposing.input(&record.input), answers.clone(), Sources::Elsewhere);
    answers.unanswered.take().map_or(Ok(judgement), Err)
}
