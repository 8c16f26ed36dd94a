//! Fuzzes [`lantern_fuzz::durations`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    lantern_fuzz::durations(bytes);
});
