//! Whether this node is fit for GPU containers, and what to mend if it is not.

mod engines;
mod health;
mod node;
mod site;
mod start;

pub use health::{Health, Status};

use anyhow::Result;
use cudagate_judge::Site;
use cudagate_judge::config::ConfigFile;
use cudagate_node::Freshness;
use serde::Serialize;

#[derive(Serialize)]
pub struct Diagnosis {
    pub fit: bool,
    pub checks: Vec<Check>,
}

#[derive(Serialize)]
pub struct Check {
    pub subject: String,
    #[serde(flatten)]
    pub health: Health,
}

pub fn diagnose(file: &ConfigFile) -> Result<Diagnosis> {
    let mut checks = Vec::new();
    let mut add = |subject: &str, results: Vec<Health>| {
        checks.extend(results.into_iter().map(|health| Check { subject: subject.into(), health }));
    };
    let loaded = file.load().map_err(anyhow::Error::from);
    add("config", site::config(file, &loaded));
    let site = Site::new(loaded.unwrap_or_else(|_| file.salvage()));
    let node = site.probe(Freshness::Fresh);
    add("driver", node::driver(&site, &node)?);
    add("devices", Vec::from_iter(node::devices(&node)));
    add("compat", node::store(&node));
    let (broken, working) = site::policies(&site)?;
    add("policy", broken);
    add("policies", vec![working]);
    add("start", start::trial(&site, &node)?);
    add("cache", vec![site::cache(&site)]);
    add("log", vec![site::log(&site.config.log)]);
    for (engine, health) in engines::examine(file) {
        add(&engine, vec![health]);
    }
    Ok(Diagnosis { fit: checks.iter().all(|check| check.health.status != Status::Fail), checks })
}
