//! Fuzzes [`lantern_fuzz::switches`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    lantern_fuzz::switches(bytes);
});
