//! Lists the SDK's files, which `cudagate policy new` copies into a project, and links the program
//! against the glibc in `CUDAGATE_SYSROOT`, so that it runs on older systems than it was built on.

use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-env-changed=CUDAGATE_SYSROOT");
    if let Some(root) = env::var("CUDAGATE_SYSROOT").ok().filter(|root| !root.is_empty()) {
        // The compiler's own libgcc_s needs a later glibc, but is not the one that will be loaded.
        for flag in [
            format!("--sysroot={root}"),
            format!("-B{root}/usr/lib64"),
            format!("-L{root}/usr/lib64"),
            "-Wl,--allow-shlib-undefined".into(),
        ] {
            println!("cargo::rustc-link-arg-bins={flag}");
        }
    }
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
