//! The pages that only read.

mod attention;
pub mod changes;
pub mod flags;
pub mod job;
pub mod overview;
pub mod reports;
pub mod review;
pub mod run;
pub mod runs;
pub mod scores;
mod timeline;
mod trend;
