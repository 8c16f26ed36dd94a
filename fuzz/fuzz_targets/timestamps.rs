//! Fuzzes [`lantern_fuzz::timestamps`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    lantern_fuzz::timestamps(bytes);
});
