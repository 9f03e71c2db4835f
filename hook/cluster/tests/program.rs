//! What needs no cluster. Having this test also makes `cargo test` build the program for tests/scenarios.

#[test]
fn a_cuda_version_is_not_taken_for_a_drivers() {
    let mut check = std::process::Command::new(env!("CARGO_BIN_EXE_cudagate-cluster"));
    let ran = check.args(["check", "--driver", "13.2"]).output().unwrap();
    assert_eq!(ran.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&ran.stderr).contains("looks like a CUDA version"));
}
