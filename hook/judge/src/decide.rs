//! The one way to a verdict.

use crate::Subject;
use crate::plan::{Judgement, PolicySet, Sources};
use cudagate_image::driver::ImageSet;
use cudagate_node::Node;
use cudagate_sdk::Input;

pub struct Decided {
    /// What the policies were told.
    pub input: Input,
    /// The files behind the image's own sets in `input`.
    pub image_sets: Vec<ImageSet>,
    pub judgement: Judgement,
}

pub fn decide(policies: &PolicySet, subject: &Subject, node: &Node) -> Decided {
    let (mut input, image_sets) = subject.on(node);
    let sources = if node.is_local { Sources::Here } else { Sources::Elsewhere };
    let judgement = policies.judge(&mut input, subject, sources);
    tracing::info!(verdict = %judgement.outcome.verdict, gpus = ?input.container.gpus, "decided");
    Decided { input, image_sets, judgement }
}
