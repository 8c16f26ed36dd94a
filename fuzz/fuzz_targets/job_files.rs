//! Fuzzes [`lantern_fuzz::job_files`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    lantern_fuzz::job_files(bytes);
});
