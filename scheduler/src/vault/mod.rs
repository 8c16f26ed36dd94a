//! The snapshots kept on the bench.
