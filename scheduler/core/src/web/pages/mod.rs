//! The pages that only read.

mod attention;
pub mod change;
pub mod changes;
pub mod experiments;
pub mod flags;
pub mod job;
pub mod jobs;
pub mod overview;
pub mod reports;
pub mod review;
pub mod run;
pub mod runs;
pub mod scores;
mod sections;
mod timeline;
mod trend;
