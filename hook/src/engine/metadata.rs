//! The `cudagate` custom section: `key=value` lines.

use anyhow::{Context, Result, ensure};
use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub struct Metadata {
    pub abi: u32,
    pub name: String,
    pub version: String,
    pub description: String,
}

impl Metadata {
    /// Fails unless this is a policy that this release can run.
    pub fn read(wasm: &[u8]) -> Result<Self> {
        ensure!(wasmparser::Parser::is_core_wasm(wasm), "it is not a WebAssembly module");
        let mut section = None;
        for payload in wasmparser::Parser::new(0).parse_all(wasm) {
            match payload.context("it is not valid WebAssembly")? {
                wasmparser::Payload::CustomSection(found) if found.name() == "cudagate" => {
                    section = Some(found.data())
                }
                _ => {}
            }
        }
        let text = String::from_utf8_lossy(
            section.context("it is no cudagate policy: it has no `cudagate` section")?,
        );
        let value = |key: &str| {
            let found = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
            crate::text::printable(found.unwrap_or("").trim_end_matches('\0').trim()).into_owned()
        };
        let abi = value("abi").parse().context("its `cudagate` section states no ABI version")?;
        ensure!(
            (1..=cudagate_sdk::ABI).contains(&abi),
            "it is built for ABI {abi}, and this cudagate runs ABI {}",
            cudagate_sdk::ABI
        );
        Ok(Self {
            abi,
            name: value("name"),
            version: value("version"),
            description: value("description"),
        })
    }
}
