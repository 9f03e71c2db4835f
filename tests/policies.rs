//! The bundled and example policies' own cases, and what the documents promise of them.

use crate::harness::*;
use crate::needs;
use std::collections::BTreeSet;

fn passes(folder: &str, module: impl std::fmt::Display) {
    try_sh(format!("cudagate policy test $CHECKOUT/{folder} --module {module}"))
        .prints(&[" passed, 0 failed"]);
}

#[test]
fn the_bundled_policies_pass_their_cases() {
    for name in ["driver", "gpu-code", "libraries", "node-health", "rules"] {
        passes(&format!("policies/{name}"), name);
    }
}

#[test]
fn the_examples_pass_their_cases() {
    for name in ["site-tree", "cuda-major", "bad-library"] {
        passes(&format!("examples/{name}"), example(name).display());
    }
}

#[test]
fn a_policy_in_c() {
    needs!("clang", "wasm-ld");
    let source = std::fs::read_to_string(checkout("examples/c/no-geforce.c")).unwrap();
    let command = source.lines().find_map(|line| line.strip_prefix("//   ")).unwrap();
    let folder = Image::empty().sh(format!("cp $CHECKOUT/examples/c/*.c .; {command}"));
    passes("examples/c", folder.path("no-geforce.wasm").display());
}

/// The module is never rebuilt. If this fails, sites' compiled policies have stopped working.
#[test]
fn a_module_built_for_abi_1_runs_unchanged() {
    passes("tests/fixtures/abi-1", "$CHECKOUT/tests/fixtures/abi-1/policy.wasm");
}

#[test]
fn the_published_schemas_are_the_sdks() {
    for message in ["input", "decision", "question", "answer"] {
        let published =
            std::fs::read_to_string(checkout(&format!("docs/schema/{message}.json"))).unwrap();
        assert!(sh(format!("cudagate policy schema {message}")) == published, "run `make schemas`");
    }
}

#[test]
fn every_code_is_documented_and_every_documented_code_exists() {
    let script = r#"cd $CHECKOUT; cat policies/*/src/*.rs sdk/src/cuda/*.rs hook/src/runtime/{,hook/}*.rs hook/src/apply/*.rs hook/src/plan/*.rs | tr -d '\n' |
        grep -oP '(Finding::\w+\(\s*([\w:]+,\s*)?|failure\(\s*config,\s*|(=>|code =[^;]*?\{)\s*\(?\s*|else \{\s*)"\K[a-z0-9]+(-[a-z0-9]+)+(?=")|refused \[\K[a-z-]+'"#;
    let lines = |text: String| text.lines().map(str::to_owned).collect::<BTreeSet<_>>();
    let documented = lines(sh("cudagate explain"));
    assert_eq!(lines(sh(script)), documented);
    for code in &documented {
        assert!(sh(format!("cudagate explain {code}")).contains("Fix:"), "{code}");
    }
    try_sh("cudagate explain driver-to-old").exits(2, &["did you mean `driver-too-old`"]);
}
