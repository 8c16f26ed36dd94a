//! Write-backs: the one kind of job that writes to live data.

mod spec;

pub use spec::{Outcome, Spec, WorkWords};
