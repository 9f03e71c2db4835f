//! Planning and managing compat packages, and the fleet's reports.

use crate::harness::*;
use crate::{machine, needs};
use serde_json::json;

#[test]
fn each_kind_of_package_is_added_whole_or_not_at_all() {
    let machine = machine!("dpkg-deb", "rpmbuild", "xz", "zstd", "python3");
    let packages = Image::empty().copy(R595.compat(), "/p/usr/local/cuda-13.2/compat").sh(
        r#"tar -C p -cJf a.tar.xz usr; tar -C p -c usr | zstd -q >pkg-a.tar.zst; python3 -c 'import zipfile; zipfile.ZipFile("a.conda", "w").write("pkg-a.tar.zst")'
        printf '%s\n' 'Name: a' 'Version: 1' 'Release: 1' 'Summary: a' 'License: none' 'AutoReqProv: no' %description . %install "cp -a $PWD/p/usr %{buildroot}" %files /usr >a.spec
        rpmbuild --quiet -bb --define "_topdir $PWD/rpm" --define '__os_install_post %{nil}' --define '_build_id_links none' --define '_binary_payload w2.xzdio' a.spec 2>&1; mv rpm/RPMS/*/*.rpm a.rpm
        mkdir p/DEBIAN; printf '%s\n' 'Package: aa' 'Version: 1' 'Architecture: all' 'Maintainer: a' 'Description: a' >p/DEBIAN/control; dpkg-deb -b p a.deb"#,
    );
    for file in ["a.deb", "a.rpm", "a.conda", "a.tar.xz"]
        .map(|name| packages.path(name).display().to_string())
    {
        sh(format!("head -c -1500 {file} >/run/t/cut"));
        machine.cudagate("compat add /run/t/cut").exits(2, &["/run/t/cut"]);
        assert_eq!(sh(format!("ls -A {STORE}")), "");
        for _ in 0..2 {
            machine
                .cudagate(format!("compat add {file}"))
                .prints(&["Added compat 595.45.04 (CUDA 13.2)"]);
        }
        assert_eq!(sh(format!("ls -A {STORE}")), "595.45.04\n");
        machine.cudagate("compat list").prints(&["595.45.04", "  usable"]);
        machine.cudagate("compat remove 13.2").prints(&["Removed"]);
    }
    machine.cudagate("compat remove 13.2").exits(2, &["has no package 13.2"]);
    sh(format!("tar -C {} -czf /run/t/old.tgz .", R535.compat().display()));
    machine.cudagate("compat add /run/t/old.tgz").exits(2, &["not newer", "--force"]);
    machine.cudagate("compat add /run/t/old.tgz --force").prints(&["Added"]);

    sh(format!(
        "mount -t tmpfs -o mode=755 local /usr/local; cp -a {}/p/usr/local/. /usr/local",
        packages.root.display()
    ));
    machine.cudagate("doctor").prints(&["595.45.04 is installed in /usr/local/cuda-13.2/compat"]);
}

fn with_fatbin(name: &str) -> Image {
    let main = hopper_program().with_file_name("main");
    Image::empty().sh(format!(
        "objcopy --add-section .nv_fatbin=$CHECKOUT/tests/fixtures/fatbins/{name}.fatbin {} app",
        main.display()
    ))
}

#[test]
fn the_plan_names_the_fewest_packages_and_what_none_mends() {
    needs!("cc", "objcopy");
    let images = ["13.2-ptx80", "13.2-sass90", "12.9-sass90a", "12.9-sass80"].map(with_fatbin);
    let targets: String =
        images.iter().map(|image| format!(" --rootfs {}", image.root.display())).collect();
    let plan = |host: &str| {
        try_sh(format!("cudagate compat plan --json --driver {host}{targets} -- /app"))
            .exits(1, &[])
            .json()[0]
            .take()
    };
    let name = |index: usize| images[index].root.display().to_string();

    let on_535 = plan("535.183.01 --gpu h100");
    assert_eq!(
        on_535["packages"],
        json!([{ "name": "cuda-compat-13-4", "mends": [name(0), name(1)] }])
    );
    assert_eq!(
        (&on_535["fine"], &on_535["unmended"][0]["driver"]),
        (&json!([name(2)]), &json!(null))
    );
    let on_550 = plan("550.90.07 --gpu h100");
    assert_eq!(on_550["packages"], json!([{ "name": "cuda-compat-13-1", "mends": [name(1)] }]));
    assert_eq!(
        (&on_550["unmended"][0]["image"], &on_550["unmended"][0]["driver"]),
        (&json!(name(0)), &json!("595.45.04"))
    );
}

#[test]
fn the_plan_takes_its_images_from_the_log() {
    let machine = machine!("runc");
    Image::new().sh("objcopy --add-section .nv_fatbin=$CHECKOUT/tests/fixtures/fatbins/13.2-ptx80.fatbin usr/bin/report").gpu().run("report").is_stopped(&[]);
    machine
        .cudagate("compat plan --since 30d")
        .prints(&["cuda-compat-13-5, for (unnamed: report)"]);
}

#[test]
fn the_fleet_table_has_totals_fixes_and_reports_for_ci() {
    needs!("cc", "objcopy", "python3");
    let image = with_fatbin("13.2-sass90").sh("mv app 'a<b|c'");
    let hosts = Image::empty()
        .sh("for n in 1 2 3; do cp $CHECKOUT/tests/fixtures/h200.json node$n.json; done");
    let (folder, target) =
        (hosts.root.display(), format!("--rootfs {} -- '/a<b|c'", image.root.display()));
    let check = |flags: &str| try_sh(format!("cudagate check --host {folder} {flags} {target}"));
    check("--names")
        .prints(&["node1 node2 node3", "1 image on 3 hosts: 3 run, 0 repaired, 0 refused."]);
    check(&format!("--driver 560.35.03 --markdown {folder}/md --junit {folder}/xml"))
        .exits(1, &["runs -> refused", "Fix: upgrade the driver to 580"]);
    assert_eq!(sh(format!("tail -n2 {folder}/md")).matches('|').count(), 6);
    let failure = sh(format!(
        "python3 -c 'import xml.etree.ElementTree as e; print(e.parse(\"{folder}/xml\").find(\".//failure\").get(\"message\"))'"
    ));
    assert!(failure.starts_with("driver-too-old: /a<b|c was built"), "{failure}");
    write(hosts.path("bad.json"), "{");
    check("").exits(2, &["a host is left out", "bad.json", "on 3 hosts"]);
}
