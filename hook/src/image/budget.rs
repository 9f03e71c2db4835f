//! How much work an image may cause. Once a budget is spent, nothing is found any more.

use rustix::time::ClockId;
use std::cell::Cell;
use std::time::Duration;

const MAX_STEPS: u32 = 500_000;
/// Each look-up is remembered, so this bounds memory too.
const MAX_LOOKUPS: u32 = 60_000;
const MAX_TIME: Duration = Duration::from_secs(1);

pub struct Budget {
    steps: Cell<u32>,
    lookups: Cell<u32>,
    clock: ClockId,
    deadline: Cell<Duration>,
}

impl Budget {
    pub fn new(clock: ClockId) -> Self {
        let (steps, lookups, deadline) = Default::default();
        let budget = Self { steps, lookups, clock, deadline };
        budget.renew();
        budget
    }

    fn now(&self) -> Duration {
        rustix::time::clock_gettime(self.clock).try_into().unwrap_or_default()
    }

    /// Starts afresh, for the next piece of work.
    pub fn renew(&self) {
        self.steps.set(0);
        self.lookups.set(0);
        self.deadline.set(self.now() + MAX_TIME);
    }

    pub fn charge(&self, lookups: u32) {
        self.lookups.update(|so_far| so_far.saturating_add(lookups));
    }

    /// Takes one step, and returns whether to go on.
    pub fn proceed(&self) -> bool {
        let steps = self.steps.get().saturating_add(1);
        let late = steps.is_multiple_of(32) && self.now() > self.deadline.get();
        self.steps.set(if late || self.lookups.get() > MAX_LOOKUPS { u32::MAX } else { steps });
        !self.is_spent()
    }

    pub fn is_spent(&self) -> bool {
        self.steps.get() > MAX_STEPS
    }
}
