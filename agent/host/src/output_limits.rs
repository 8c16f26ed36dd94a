//! How much an agent sends back from the `$LANTERN_OUT` of one dispatch.

pub const OUTPUT_BYTES: u64 = 1 << 30;
pub const OUTPUT_FILES: usize = 10_000;
pub const OUTPUT_DEPTH: usize = 32;
