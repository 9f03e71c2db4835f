//! Lists the SDK's files, which `cudagate policy new` copies into a project.

use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    let sdk = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("sdk");
    println!("cargo::rerun-if-changed={}", sdk.display());
    let (mut pending, mut sources) = (vec![sdk.join("Cargo.toml"), sdk.join("src")], Vec::new());
    while let Some(path) = pending.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => pending.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => sources
                .push(format!("({:?}, include_str!({path:?})),", path.strip_prefix(&sdk).unwrap())),
        }
    }
    sources.sort();
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("sdk.rs"), format!("&[{}]", sources.concat())).expect("OUT_DIR is writable");
}
