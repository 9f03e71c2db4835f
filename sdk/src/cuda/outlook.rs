//! How a container fares: the rules for refusing and for warning, which the bundled policies share.

use super::prospect::rank;
use super::trouble::Platform;
use super::{Prospect, Trouble, family};
use crate::{Component, ComponentKind, CudaVersion, DriverSet, Input, Reach, Severity};

/// The prospects of all the code that may run, under one driver.
#[derive(Debug, Clone)]
pub struct Outlook<'a> {
    /// Of components that are alternatives, only the one that fares best.
    pub prospects: Vec<Prospect<'a>>,
    /// The components for whose sake the container is refused.
    culprits: Vec<&'a str>,
}

impl<'a> Outlook<'a> {
    pub fn new(input: &'a Input, set: &'a DriverSet) -> Self {
        Self::on(input, &Platform::of_set(input, set))
    }

    /// Under the set that an earlier policy chose, or else the host's, or else any driver.
    pub fn chosen(input: &'a Input) -> Self {
        match input.chosen_set().or(input.host_set()) {
            Some(set) => Self::new(input, set),
            None => Self::upgraded(input, CudaVersion::new(u32::MAX, 0)),
        }
    }

    /// Under the driver of a release.
    pub fn upgraded(input: &'a Input, release: CudaVersion) -> Self {
        Self::on(input, &Platform::of_release(input, release))
    }

    fn on(input: &'a Input, platform: &Platform<'a>) -> Self {
        let mut prospects = Vec::<Prospect<'a>>::new();
        for new in input.image.may_run().map(|component| Prospect::new(platform, component)) {
            let merit = |prospect: &Prospect<'_>| (prospect.is_stopped, rank(&prospect.troubles));
            match prospects
                .iter_mut()
                .find(|known| are_alternatives(known.component, new.component))
            {
                Some(known) if merit(&new) < merit(known) => *known = new,
                Some(_) => {}
                None => prospects.push(new),
            }
        }
        let stopped = |name: &String| {
            prospects.iter().any(|prospect| prospect.is_stopped && prospect.component.name == *name)
        };
        // What stops a component: itself, or another whose main library it links.
        let blame = |prospect: &Prospect<'a>| {
            let own = prospect.is_stopped.then_some(&prospect.component.name);
            own.into_iter()
                .chain(prospect.component.needs.iter().filter(|name| stopped(name)))
                .map(String::as_str)
                .collect::<Vec<_>>()
        };
        let certain =
            prospects.iter().filter(|prospect| prospect.component.reach == Reach::Certain);
        let mut culprits: Vec<_> = certain.flat_map(blame).collect();

        let computing = || prospects.iter().filter(|prospect| prospect.component.computes());
        let is_stray =
            |component: &Component| component.optional && component.kind == ComponentKind::Plugin;
        let is_all_seen = !input.image.launch.is_open() && input.image.gaps.is_empty();
        if is_all_seen
            && computing()
                .all(|prospect| is_stray(prospect.component) || !blame(prospect).is_empty())
        {
            culprits.extend(
                computing().filter(|prospect| !prospect.component.optional).flat_map(blame),
            );
        }
        // With no GPU, as under `NVIDIA_VISIBLE_DEVICES=none`, no driver would run the code.
        culprits.retain(|_| input.gpus().next().is_some());
        Self { prospects, culprits }
    }

    pub fn is_refused(&self) -> bool {
        !self.culprits.is_empty()
    }

    /// Also refuses an open launch, if it reaches GPU code and none of that can run.
    pub fn refusing_open_launches(mut self) -> Self {
        let computing = || self.prospects.iter().filter(|prospect| prospect.component.computes());
        if computing().all(|prospect| prospect.is_stopped) {
            self.culprits.extend(computing().map(|prospect| prospect.component.name.as_str()));
        }
        self
    }

    pub fn severity(&self, prospect: &Prospect<'_>, trouble: &Trouble<'_>) -> Severity {
        let is_culprit = self.culprits.contains(&prospect.component.name.as_str());
        if is_culprit && trouble.is_fatal { Severity::Reject } else { Severity::Warn }
    }

    /// The troubles that a newer driver would mend.
    pub fn short_of_a_driver(&self) -> impl Iterator<Item = (&Prospect<'a>, &Trouble<'a>)> {
        let all = self
            .prospects
            .iter()
            .flat_map(|prospect| prospect.troubles.iter().map(move |trouble| (prospect, trouble)));
        all.filter(|(_, trouble)| trouble.cause.is_the_drivers())
    }
}

fn are_alternatives(one: &Component, other: &Component) -> bool {
    let is_picked = |component: &Component| component.reach != Reach::Certain;
    let is_alike = one.kind == other.kind
        && one.optional == other.optional
        && one.computes() == other.computes();
    is_picked(one) && is_picked(other) && family(&one.name) == family(&other.name) && is_alike
}
