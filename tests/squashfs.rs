//! `.sqsh` and `.sif` files. tests/scenarios has those that Apptainer itself builds.

use crate::harness::*;
use crate::needs;
use std::path::Path;

const HOSTS: [&str; 2] = ["--driver 580.95.05 --gpu a100", "--driver 580.95.05 --gpu h100"];

/// With a file of several blocks, a hole, a hard link, and a folder that spans blocks of the table.
fn image() -> Image {
    Image::new().copy(hopper_program(), "/opt/sim").file("/etc/environment", "PATH=/usr/bin\nTOOL='/opt/sim'\n").sh(
        r#"echo 'exec "$TOOL" "$@"' >etc/rc; ln opt/sim opt/again; truncate -s 3M hole; echo end >>hole
        mkdir many; cd many; seq -f a-long-name-%g 2000 | xargs touch"#,
    )
}

fn pack(image: &Image, options: &str) -> std::path::PathBuf {
    let file = image.root.with_file_name("image.sqsh");
    sh(format!(
        "mksquashfs {} {} -noappend -quiet -no-progress {options}",
        image.root.display(),
        file.display()
    ));
    file
}

fn verdicts(target: impl AsRef<Path>) -> [Vec<String>; 2] {
    HOSTS.map(|host| {
        let decision =
            try_sh(format!("cudagate check --json {} {host}", target.as_ref().display())).json();
        codes(&decision).into_iter().map(str::to_owned).collect()
    })
}

/// A SIF's header, and the one descriptor of its root partition.
fn sif(filesystem: u8, contents: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0; 4096];
    let cpu = if cfg!(target_arch = "aarch64") { b"04" } else { b"02" };
    let fields: [(usize, &[u8]); 9] = [
        (0, b"#!/usr/bin/env run-singularity\n"),
        (32, b"SIF_MAGIC"),
        (88, &[1]),
        (96, &[128]),
        (128, &[4, 0x40, 0, 0, 1]),
        (128 + 17, &[0, 16]),
        (128 + 201, &[filesystem]),
        (128 + 205, &[2]),
        (128 + 209, cpu),
    ];
    fields.into_iter().for_each(|(at, value)| bytes[at..at + value.len()].copy_from_slice(value));
    [&bytes, contents].concat()
}

#[test]
fn every_compression_is_judged_alike_in_place_and_by_its_index() {
    needs!("mksquashfs", "objcopy");
    let (image, expected) = (image(), [vec!["no-gpu-code".to_owned()], vec![]]);
    for options in [
        "gzip",
        "zstd -b 1M",
        "xz -Xbcj x86",
        "lz4 -no-fragments",
        "lzo",
        "lzo -noD -noI -b 4K -always-use-fragments",
    ] {
        let file = pack(&image, &format!("-comp {options}"));
        assert_eq!(verdicts(&file), expected, "{options}");
        sh(format!("cudagate index {0} -o {0}.index", file.display()));
        assert_eq!(verdicts(file.with_added_extension("index")), expected, "{options}");
    }
}

#[test]
fn a_sifs_variables_and_run_script_count() {
    needs!("mksquashfs", "objcopy");
    let image = image()
        .file("/.singularity.d/env/10-first.sh", "export PROGRAM=\"${PROGRAM:-\"/opt/again\"}\"\n")
        .file("/.singularity.d/env/90-environment.sh", "export NVIDIA_REQUIRE_CUDA='cuda>=14.0'\n")
        .file("/.singularity.d/runscript", "#!/bin/sh\nexec $PROGRAM\n");
    let file = image.root.with_file_name("image.sif");
    write(&file, sif(1, &std::fs::read(pack(&image, "")).unwrap()));
    try_sh(format!("cudagate check {} {} --explain", file.display(), HOSTS[0]))
        .exits(1, &["no-gpu-code", "runscript", "cuda>=14.0"]);
}

#[test]
fn a_damaged_or_encrypted_file_is_named_as_that() {
    needs!("mksquashfs", "objcopy");
    let image = image();
    let (file, check) = (pack(&image, ""), |path: &Path| {
        try_sh(format!("cudagate check {} {}", path.display(), HOSTS[1]))
    });
    let whole = std::fs::read(&file).unwrap();
    let mut spoilt = whole.clone();
    spoilt[96..whole.len() / 2].fill(0xaa);
    for (bytes, words) in [
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (spoilt, "is damaged"),
        (sif(5, b"LUKS"), "encrypted"),
        (sif(1, b"")[..200].to_vec(), "cut short"),
    ] {
        write(&file, bytes);
        check(&file).exits(2, &["image.sqsh", words]);
    }
}

#[test]
fn no_changed_byte_of_its_tables_makes_the_reader_panic() {
    needs!("mksquashfs");
    let image =
        Image::empty().sh("mkdir -p a/b; seq 3000 >a/b/run.sh; echo x >a/rc; ln -s b a/link");
    let whole = std::fs::read(pack(&image, "-noI -noF -nopad -b 4K")).unwrap();
    for at in (0..96).chain(whole.len() - 400..whole.len()) {
        for value in [0, 1, 0x7f, 0xff] {
            let mut bytes = whole.clone();
            bytes[at] = value;
            cudagate_fuzz::squashfs(&bytes);
        }
    }
}
