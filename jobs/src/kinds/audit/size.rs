//! How much a result may hold.

/// For all the tables of a result together, as JSON.
pub(super) const RESULT_BYTES: usize = 8 << 20;
