//! Finds the root filesystem in Apptainer's SIF format.

use super::blocks::number;
use crate::error::{Error, Result};
use crate::tree::Contents;
use cudagate_formats::platform::Platform;
use cudagate_system::ensure;

const DESCRIPTOR: usize = 585;
const MAX_DESCRIPTORS: u64 = 4096;
const PARTITION: u64 = 0x4004;
const PRIMARY: u64 = 2;

/// The magic follows a `#!` line.
pub fn is_sif(start: &[u8]) -> bool {
    start.get(32..41) == Some(b"SIF_MAGIC")
}

/// The offset of the squashfs.
pub fn root(file: &dyn Contents, platform: &Platform) -> Result<u64> {
    let header = file.read_at(0, 128);
    let count = number::<8>(&header, 88).min(MAX_DESCRIPTORS) as usize;
    let table = file.read_at(number::<8>(&header, 96), count * DESCRIPTOR);
    ensure!(
        header.len() == 128 && table.len() == count * DESCRIPTOR,
        Error::CutShort { name: "its table of contents".into() }
    );
    let is_root = |entry: &&[u8]| {
        entry[4] != 0 && number::<4>(entry, 0) == PARTITION && number::<4>(entry, 205) == PRIMARY
    };
    let what = "a SIF with no root partition, such as an OCI-SIF";
    let entry = table.chunks(DESCRIPTOR).find(is_root).ok_or(Error::Unsupported { what })?;
    match number::<4>(entry, 201) {
        1 => {}
        5 | 6 => return Err(Error::Encrypted),
        _ => return Err(Error::Unsupported { what: "a SIF whose root is no squashfs" }),
    }
    let cpu = match &entry[209..211] {
        b"02" => Platform::X86_64.oci_name,
        b"04" => Platform::AARCH64.oci_name,
        _ => "another CPU",
    };
    ensure!(
        cpu == platform.oci_name,
        Error::OtherCpu { other: cpu.into(), wanted: platform.oci_name.into() }
    );
    Ok(number::<8>(entry, 17))
}
