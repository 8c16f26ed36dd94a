//! Fuzzes [`lantern_fuzz::tokens`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    lantern_fuzz::tokens(bytes);
});
