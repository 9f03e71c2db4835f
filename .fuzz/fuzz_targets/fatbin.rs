#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| cudagate_fuzz::properties::fatbin(bytes));
