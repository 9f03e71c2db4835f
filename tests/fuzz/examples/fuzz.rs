//! libFuzzer's entry point, for the property that `FUZZ_TARGET` names.
#![no_main]

static PROPERTY: std::sync::LazyLock<cudagate_fuzz::Property> = std::sync::LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
    cudagate_fuzz::ALL.iter().find(|(known, _)| *known == name).expect("it names a property").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| PROPERTY(bytes));
