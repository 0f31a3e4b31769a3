#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| quorate_fuzz::weight(text));
