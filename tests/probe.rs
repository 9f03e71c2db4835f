//! The probe, through the fake driver.

use crate::harness::*;
use crate::machine;
use serde_json::json;
use std::time::{Duration, Instant};

#[test]
fn reports_the_module_the_gpus_and_the_store() {
    let machine = machine!();
    machine.gpus(&["3 90 14 -1", "1 89 5 -1", "2 80 14 2"]).store(R595).store(R580_OLD);
    let probe = machine.cudagate("probe --json").json();
    assert_eq!(
        probe["kernel_module"],
        json!({ "version": R580.0, "open": true, "parameters": { "EnableStreamMemOPs": "0", "RegistryDwords": "" } })
    );
    assert_eq!((&probe["cuda"], &probe["cuda_init"]["state"]), (&json!("13.0"), &json!("ok")));
    let gpu = &probe["gpus"][0];
    assert_eq!(
        (&gpu["minor"], &gpu["brand"], &gpu["memory"]),
        (&json!(3), &json!("nvidia"), &json!(80u64 << 30))
    );
    assert_eq!(
        (&gpu["shared_memory_opt_in"], &gpu["stream_memory_ops_v1"], &gpu["stream_memory_ops_v2"]),
        (&json!(232448), &json!(false), &json!(true))
    );
    assert_eq!(probe["gpus"][1]["brand"], "geforce");
    assert_eq!(probe["gpus"][2]["mig_devices"][1]["gpu_instance"], 2);
    assert_eq!(probe["sets"][1]["trial"]["state"], "not-tried");
    assert_eq!(probe["sets"][2]["trial"]["state"], "ok");
    assert_eq!(probe["sets"][2]["note"]["branches"], json!([535, 570, 580, 590, 595]));
    machine.cudagate("probe").prints(&[
        "580.178.04 (open)",
        "not newer than the host's",
        "whose brand is geforce",
    ]);
}

#[test]
fn finds_the_driver_through_the_hosts_cache_or_a_configured_root() {
    let machine = machine!();
    sh(format!("mv {DRIVER_ROOT} /run/t/elsewhere"));
    machine.cudagate("probe").prints(&["no libcuda.so.1 was found"]);
    machine
        .config("driver-root = '/run/t/elsewhere'")
        .cudagate("probe")
        .prints(&["in /run/t/elsewhere/usr/lib64"]);
    // A compat package on the host comes first in its cache, and is not the driver.
    sh(format!(
        "rm /etc/cudagate/config.toml; cp -a {} /run/t/compat; ldconfig -X /run/t/compat /run/t/elsewhere/usr/lib64",
        R595.compat().display()
    ));
    machine.cudagate("probe").prints(&["580.178.04 (CUDA 13.0) in /run/t/elsewhere/usr/lib64"]);
    machine.cudagate("probe --json").prints(&["/run/t/elsewhere/usr/bin/nvidia-smi"]);
}

#[test]
fn every_kind_of_sickness_is_a_reported_fact() {
    let machine = machine!();
    let state = |key: &str| {
        let ran = machine.cudagate("probe --json");
        assert_eq!((ran.status, &ran.json()["gpus"]), (0, &json!([])));
        assert!(ran.json()["reason"].is_string());
        (ran.json()[key]["state"].as_str().unwrap().to_owned(), ran.json()[key]["code"].as_u64())
    };
    write("/run/fake/crash", "");
    assert_eq!(
        (state("nvml"), state("cuda_init")),
        (("crashed".into(), None), ("crashed".into(), None))
    );
    sh("mv /run/fake/crash /run/fake/hang");
    machine.config("probe-timeout = 0.3");
    let started = Instant::now();
    assert_eq!(state("cuda_init").0, "hung");
    assert!(started.elapsed() < Duration::from_secs(3));
    sh("rm /run/fake/hang /etc/cudagate/config.toml");

    machine.module("545.23.08");
    assert_eq!((state("nvml").1, state("cuda_init").1), (Some(18), Some(803)));
    sh("rm -r /sys/module/nvidia /proc/driver/nvidia /run/fake/gpus");
    assert_eq!((state("nvml").1, state("cuda_init").1), (Some(9), Some(100)));
    sh(format!("cd {DRIVER_ROOT}/usr/lib64; rm *; cp {} libcuda.so.1", stub().display()));
    assert_eq!(state("cuda_init").1, Some(34));
    sh(format!("rm -r {DRIVER_ROOT}"));
    assert_eq!(state("cuda_init").0, "missing");

    // None of that was cached.
    assert_eq!(
        machine.driver(R580).gpus(&[H200]).cudagate("probe --json").json()["gpus"][0]["name"],
        "Fake GPU"
    );
}

#[test]
fn is_cached_until_something_changes() {
    let machine = machine!();
    let calls_for_a_probe = || {
        sh("rm -f /run/fake/calls; cudagate probe");
        let mut calls = machine.driver_calls();
        calls.sort();
        calls
    };
    assert_eq!(calls_for_a_probe(), ["cuInit 580.178.04", "nvmlInit 580.178.04"]);
    assert!(calls_for_a_probe().is_empty());
    machine.store(R595);
    assert_eq!(calls_for_a_probe(), ["cuInit 595.45.04"]);
    sh(format!("touch {STORE}/*/usr/local/cuda/compat/libcuda.so.595*"));
    assert_eq!(calls_for_a_probe(), ["cuInit 595.45.04"]);
    machine.gpus(&["0 90 14 1"]);
    assert_eq!(calls_for_a_probe().len(), 3);
    machine.driver(R570);
    assert_eq!(
        calls_for_a_probe(),
        ["cuInit 570.124.06", "cuInit 595.45.04", "nvmlInit 570.124.06"]
    );
    machine.config("probe-max-age = 0");
    assert_eq!(calls_for_a_probe().len(), 2);
}

#[test]
fn without_nvml_the_gpus_come_from_cuda() {
    let machine = machine!();
    machine.gpus(&["4 90 14 -1"]);
    sh(format!("rm {DRIVER_ROOT}/usr/lib64/libnvidia-ml*"));
    let probe = machine.cudagate("probe --json").json();
    assert_eq!(
        (&probe["gpus"][0]["minor"], &probe["nvml"]["state"]),
        (&json!(4), &json!("missing"))
    );
}

#[test]
fn doctor_names_each_problem_with_its_fix() {
    let machine = machine!("podman");
    machine.store(R595).store(R550).cudagate("doctor").prints(&[
        "595.45.04",
        "is usable",
        "is unusable",
        "install --engine podman",
        "is fit",
    ]);
    machine.cudagate("install --engine podman").prints(&[]);
    machine.cudagate("doctor").prints(&["it calls cudagate last"]);
    sh(
        "cd /etc/containers/oci/hooks.d; sed s,/run/t/bin/cudagate,/bin/true, zz-cudagate.json >zzz.json",
    );
    machine.cudagate("doctor").prints(&["zzz.json runs after cudagate"]);

    sh("rm /dev/nvidia0");
    machine.cudagate("doctor").exits(1, &["missing or wrong: /dev/nvidia0", "not fit"]);
    machine
        .gpus(&[H200])
        .config("[[policy]]\nname = 'gone'\npath = 'gone.wasm'")
        .cudagate("doctor")
        .exits(1, &["gone.wasm"]);
    machine.config("mdoe = 'off'").cudagate("doctor").exits(1, &["did you mean `mode`"]);
    let diagnosis = machine.config("").module("550.90.07").cudagate("doctor --json");
    assert_eq!(diagnosis.exits(1, &["driver-mismatch", "reboot"]).json()["fit"], false);
}
