//! The report kind.
