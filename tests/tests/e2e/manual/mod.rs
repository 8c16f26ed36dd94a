//! The examples in the manual.
