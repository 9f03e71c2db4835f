//! `check IMAGE`: images that podman and docker built and saved, and hand-made ones.

use crate::harness::*;
use crate::{machine, needs};
use serde_json::{Value, json};

const HOST: &str = "--json --driver 550.90.07 --gpu sm_90:nvidia";

/// Two layers. The second deletes old compat, replaces a folder and adds newer compat by hard link.
fn build(engine: &Engine) {
    let base = Image::new().compat(R535).file("/opt/app/old", "").copy(R570.compat(), "/staging").sh("cp $(type -P rm mkdir ln) usr/bin; for file in $(ldd usr/bin/{rm,mkdir,ln} | grep -o '/[^ :]*\\.so[^ :]*'); do cp -L $file .$file; done");
    engine.import(&base, "localhost/base", &["ENV PATH=/usr/bin"]);
    engine.run(format!("--name builder localhost/base sh -c 'rm -r {COMPAT} && mkdir {COMPAT} && ln /staging/*.570* {COMPAT} && rm -r /staging'")).prints(&[]);
    engine.call(r#"commit --change 'ENV CUDA_VERSION=12.8' --change 'ENTRYPOINT ["report"]' builder localhost/app:1"#).prints(&[]);
}

#[track_caller]
fn is_the_built_image(ran: Ran) {
    let decision = ran.prints(&[]).json();
    let image = &decision["input"]["image"];
    assert_eq!(
        (&decision["driver"]["source"], &decision["driver"]["version"], &image["program"]["path"]),
        (&json!("image"), &json!(R570.0), &json!("/usr/bin/report"))
    );
    assert_eq!(
        (image["driver_files"].as_array().unwrap().len(), &decision["lowest_driver"]),
        (2, &json!("525.60.13"))
    );
}

#[test]
fn what_podman_holds_and_saves() {
    let machine = machine!("podman", "runc");
    let podman = machine.podman("runc");
    build(&podman);
    podman.call("save -q -o docker.tar localhost/app:1").prints(&[]);
    podman.call("save -q --format oci-archive -o oci.tar localhost/app:1").prints(&[]);
    podman.call("push -q --compression-format zstd localhost/app:1 oci:zstd:1").prints(&[]);
    podman.call("save -q -m -o both.tar localhost/app:1 localhost/base").prints(&[]);
    sh("gzip -k docker.tar; chmod -R a+rX *.tar* zstd");
    for image in [
        "localhost/app:1",
        "docker.tar",
        "docker.tar.gz",
        "oci-archive:oci.tar",
        "zstd",
        "both.tar:app:1",
    ] {
        is_the_built_image(machine.cudagate(format!("check {image} {HOST} --explain")));
    }
    is_the_built_image(try_sh(format!(
        "setpriv --reuid 4242 --regid 4242 --clear-groups env -i {HOOK} check oci.tar {HOST} --explain"
    )));
    machine
        .cudagate(format!("check both.tar {HOST}"))
        .exits(2, &["several images", "localhost/app:1"]);
    machine.cudagate(format!("check localhost/other {HOST}")).exits(2, &["nothing is pulled"]);
    sh("head -c 3000000 docker.tar >short.tar");
    machine.cudagate(format!("check short.tar {HOST}")).exits(2, &["short.tar"]);
}

#[test]
fn what_docker_holds_and_saves() {
    let machine = machine!("dockerd", "docker", "runc");
    let docker = machine.docker(&[]);
    build(&docker);
    docker.call("save -o saved.tar localhost/app:1").prints(&[]);
    for image in ["docker-daemon:localhost/app:1", "saved.tar"] {
        is_the_built_image(machine.cudagate(format!("check {image} {HOST} --explain")));
    }
}

/// A layout whose index has another platform first. `script` makes the layers `1`, `2` and so on.
fn layout(script: &str) -> Image {
    let folder = Image::empty().sh(format!("mkdir -p blobs/sha256; cd blobs/sha256; {script}"));
    // Digests are not verified, so each blob's is its name in hexadecimal.
    let hex = |name: &str| {
        format!("{:0>64}", name.bytes().map(|byte| format!("{byte:02x}")).collect::<String>())
    };
    let blob = |name: &str| {
        _ = std::os::unix::fs::symlink(name, folder.path(&format!("blobs/sha256/{}", hex(name))));
        json!({ "digest": format!("sha256:{}", hex(name)), "mediaType": "application/octet-stream", "size": 1 })
    };
    let layers: Vec<_> = (1..9)
        .map(|number| number.to_string())
        .filter(|name| folder.path(&format!("blobs/sha256/{name}")).exists())
        .map(|name| blob(&name))
        .collect();
    let on = |name: &str, architecture: &str| {
        let mut descriptor = blob(name);
        descriptor["platform"] = json!({ "os": "linux", "architecture": architecture });
        descriptor
    };
    let own = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let files: [(&str, Value); 4] = [
        ("index.json", json!({ "manifests": [blob("index")] })),
        (
            "blobs/sha256/index",
            json!({ "manifests": [on("absent", "s390x"), on("manifest", own)] }),
        ),
        ("blobs/sha256/manifest", json!({ "config": blob("config"), "layers": layers })),
        ("blobs/sha256/config", json!({ "config": { "Env": ["LD_LIBRARY_PATH=/a:/b:/c"] } })),
    ];
    files.iter().fold(folder, |folder, (path, json)| folder.file(path, json.to_string()))
}

#[test]
fn a_named_user_has_their_own_packages() {
    let site = "home/ann/.local/lib/python3.11/site-packages";
    let layout = layout(&format!(
        "mkdir -p l/{{etc,usr/bin,usr/lib/python3.11,{site}/numba/cuda}}; cp $(type -P true) l/usr/bin/python3
         echo ann:x:1000:1000::/home/ann:/bin/sh >l/etc/passwd; tar -C l -cf 1 ."
    ));
    let as_user = |user: &str| {
        write(
            layout.path("blobs/sha256/config"),
            json!({ "config": { "User": user, "Cmd": ["python3"] } }).to_string(),
        );
        try_sh(format!("cudagate check {} {HOST} --explain", layout.root.display()))
    };
    let framework =
        |user| as_user(user).json()["input"]["image"]["python"][0]["frameworks"][0]["name"].clone();
    assert_eq!(
        [framework("ann:staff"), framework("1000"), framework("")],
        [json!("numba"), json!("numba"), json!(null)]
    );
    as_user("bob").exits(2, &["has no user `bob`"]);
}

#[test]
fn whiteouts_hide_only_lower_layers() {
    needs!("zstd");
    let lower = "mkdir -p l/{a,b,c}; touch l/{a,b,c}/libcuda.so.1; tar -C l -czf 1 .";
    // The opaque marker comes after the layer's own file, and the layer is in two zstd frames.
    let upper = "mkdir -p u/{a,b}; touch u/a/.wh.libcuda.so.1 u/b/{libnvidia-ml.so.1,.wh..wh..opq}; tar -C u -cf u.tar a b/libnvidia-ml.so.1 b/.wh..wh..opq
        (head -c 700 u.tar | zstd -q; tail -c +701 u.tar | zstd -q) >2";
    let layout = layout(&format!("{lower}; {upper}"));
    let decision = try_sh(format!("cudagate check {} {HOST} --explain", layout.root.display()))
        .prints(&[])
        .json();
    let files: Vec<_> = decision["input"]["image"]["driver_files"]
        .as_array()
        .unwrap()
        .iter()
        .map(|file| file["path"].as_str().unwrap())
        .collect();
    assert_eq!(files, ["/b/libnvidia-ml.so.1", "/c/libcuda.so.1"]);
}

#[test]
fn unpacking_writes_nothing_outside_its_scratch_folder() {
    let outside = Image::empty().file("/kept", "kept");
    let (path, before) = (outside.root.display(), outside.snapshot());
    for script in [
        format!(
            "ln -s {path} link; tar -cf 1 link; rm link; mkdir link; touch link/new link/.wh.kept; tar -cf 2 link/new link/.wh.kept"
        ),
        format!(
            "ln -s {path}/kept file; tar -cf 1 file; rm file; echo changed >file; tar -cf 2 file"
        ),
        format!(
            "touch f; tar -Pcf 1 --transform 's,f,../../../../../..{path}/new,' f; tar -Pcf 2 --transform 's,f,{path}/.wh..wh..opq,' f"
        ),
        format!(
            "touch f; ln f g; tar -Pcf 1 --transform 's,^f$,{path}/kept,RSh' f g; echo changed >g; tar -cf 2 g"
        ),
    ] {
        let (layout, scratch) = (layout(&script), Image::empty());
        let ran = try_sh(format!(
            "TMPDIR={} cudagate check {} {HOST}",
            scratch.root.display(),
            layout.root.display()
        ));
        assert!(ran.status == 0 || ran.err.contains("cannot unpack"), "{ran:?}");
        assert_eq!((outside.snapshot(), scratch.snapshot().len()), (before.clone(), 1), "{script}");
    }
}
