//! Readouts, write-backs, reports and changes.
