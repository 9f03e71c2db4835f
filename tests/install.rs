//! `install` and `uninstall`, under `--root`.

use crate::harness::*;
use serde_json::json;

const ENGINES: &str = "--engine podman,docker,containerd,cri-o,nvidia";
const DAEMON: &str = "/etc/docker/daemon.json";

fn cudagate(root: &Image, arguments: &str) -> Ran {
    try_sh(format!("cudagate {arguments} --root {}", root.root.display()))
}

fn contents(root: &Image) -> String {
    sh(format!(
        "cd {}; find . -printf '%p %m %l\\n' | sort; find . -type f | sort | xargs -r sha256sum",
        root.root.display()
    ))
}

fn text(root: &Image, path: &str) -> String {
    std::fs::read_to_string(root.path(path)).unwrap()
}

fn configured() -> Image {
    let containerd = "version = 2\n\n[plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes.runc.options]\n  SystemdCgroup = true # needed here\n";
    Image::empty()
        .file(DAEMON, "\u{feff}{\r\n\t\"log-level\": \"warn\",\r\n\t\"runtimes\": {\"kata\": {\"path\": \"/k\"}}\r\n}")
        .file("/etc/containers/containers.conf", "# Ours.\n[engine]\nhooks_dir = [\"/site/hooks\"] # audited\n")
        .file("/etc/containerd/config.toml", containerd)
        .file("/etc/nvidia-container-runtime/config.toml", "[nvidia-container-runtime]\nruntimes = [\"crun\"]\n")
        .sh("chmod 600 etc/docker/daemon.json")
}

#[test]
fn is_safe_to_repeat_and_is_undone_to_the_byte() {
    for root in [Image::empty(), configured()] {
        let before = contents(&root);
        cudagate(&root, &format!("install {ENGINES} --dry-run"))
            .prints(&["+++ /etc/docker/daemon.json", "Nothing was changed"]);
        assert_eq!(contents(&root), before);
        cudagate(&root, &format!("install {ENGINES}")).prints(&["systemctl restart docker"]);
        let outside_receipts = || {
            contents(&root).lines().filter(|line| !line.contains("/installed/")).collect::<String>()
        };
        let installed = outside_receipts();
        cudagate(&root, &format!("install {ENGINES}"))
            .prints(&["docker is installed already", "containerd is installed already"]);
        assert_eq!(outside_receipts(), installed);

        cudagate(&root, "uninstall --engine podman").prints(&[]);
        assert!(root.path("/usr/local/bin/cudagate-runtime").is_symlink(), "docker still needs it");
        cudagate(&root, &format!("uninstall {ENGINES}")).prints(&["podman has nothing"]);
        assert_eq!(contents(&root), before);
    }
}

#[test]
fn merges_into_what_is_there() {
    let root = configured();
    let original = text(&root, DAEMON);
    cudagate(&root, &format!("install {ENGINES}")).prints(&[]);
    assert_eq!(text(&root, &format!("{DAEMON}.cudagate-backup")), original);
    assert!(
        text(&root, DAEMON).contains("\t\"default-runtime\": \"cudagate\"\r\n")
            && text(&root, DAEMON).contains("kata")
    );
    assert!(
        text(&root, "/etc/containers/containers.conf")
            .contains("[\"/site/hooks\", \"/etc/containers/oci/hooks.d\"] # audited")
    );
    assert_eq!(
        text(&root, "/etc/containerd/config.toml").matches("SystemdCgroup = true").count(),
        2
    );
    assert!(
        text(&root, "/etc/nvidia-container-runtime/config.toml")
            .contains("[\"/usr/local/bin/cudagate-runtime\", \"crun\"]")
    );
    let hook: serde_json::Value = serde_json::from_str(&text(
        &root,
        "/usr/share/containers/oci/hooks.d/zz-cudagate-crio.json",
    ))
    .unwrap();
    assert_eq!(
        (&hook["stages"], hook["hook"]["env"].as_array().unwrap().len()),
        (&json!(["prestart"]), 1)
    );
}

#[test]
fn edits_made_since_survive_uninstalling() {
    let root = configured();
    cudagate(&root, "install --engine docker").prints(&[]);
    write(root.path(DAEMON), text(&root, DAEMON).replace("warn", "debug"));
    cudagate(&root, "uninstall --engine docker").prints(&[]);
    let left: serde_json::Value =
        serde_json::from_str(text(&root, DAEMON).trim_start_matches('\u{feff}')).unwrap();
    assert_eq!(left, json!({ "log-level": "debug", "runtimes": { "kata": { "path": "/k" } } }));
}

#[test]
fn a_broken_file_is_named_and_left_alone() {
    let root = Image::empty().file(DAEMON, "{\"a\": 1,}");
    let before = contents(&root);
    cudagate(&root, "install --engine docker")
        .exits(2, &["daemon.json is not a JSON object", "line 1"]);
    assert_eq!(contents(&root), before);
}
