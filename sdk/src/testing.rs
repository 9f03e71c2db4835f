//! Helpers for testing a policy's function natively, with `cargo test`.
//!
//! `cudagate policy test` runs the compiled module on real files, and is the better test.

use crate::ask::{Answer, Question};
use crate::{Brand, Capability, ComputeCapability, DriverSet, Gpu, Input, Version};
use std::cell::RefCell;

type Answerer = Box<dyn Fn(&Question) -> Answer>;

thread_local! {
    static ANSWERER: RefCell<Option<Answerer>> = const { RefCell::new(None) };
}

/// A compute container with an empty image, which gets all the GPUs of a described host.
pub fn input(driver: &str, gpus: &[(ComputeCapability, Brand)]) -> Input {
    let version: Version = driver.parse().expect("a driver version");
    let set = DriverSet { version: version.clone(), has_jit: true, ..DriverSet::default() };
    let mut input = Input::default();
    input.host.described = true;
    input.host.driver = Some(version);
    input.host.cuda = Some(set.provides());
    input.driver_sets.push(set);
    input.container.capabilities = vec![Capability::Compute, Capability::Utility];
    for (index, &(compute_capability, brand)) in (0..).zip(gpus) {
        let gpu = Gpu { index, minor: index, compute_capability, brand, ..Gpu::default() };
        input.host.gpus.push(gpu);
        input.container.gpus.push(index);
    }
    input
}

/// Answers this thread's questions from now on. Until then, no file exists.
///
/// ```
/// use cudagate_sdk::{ask, testing};
///
/// assert!(ask::list("/opt").is_empty());
/// testing::answer_with(|_| ask::Answer { list: Some(vec!["conda".into()]), ..Default::default() });
/// assert_eq!(ask::list("/opt"), ["conda"]);
/// ```
pub fn answer_with(answerer: impl Fn(&Question) -> Answer + 'static) {
    ANSWERER.set(Some(Box::new(answerer)));
}

#[doc(hidden)]
pub fn ask(question: &Question) -> Answer {
    ANSWERER.with_borrow(|answerer| answerer.as_ref().map(|f| f(question)).unwrap_or_default())
}

#[doc(hidden)]
pub fn log(line: &str) {
    eprintln!("{line}");
}
