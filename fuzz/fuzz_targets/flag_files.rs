//! Fuzzes [`lantern_fuzz::flag_files`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    lantern_fuzz::flag_files(bytes);
});
