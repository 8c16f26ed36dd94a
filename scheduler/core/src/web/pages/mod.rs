//! The pages that only read. Each reads a bounded number of rows by an index, however long the record is.

mod attention;
pub mod changes;
pub mod flags;
pub mod job;
pub mod overview;
pub mod reports;
pub mod run;
pub mod runs;
pub mod scores;
mod timeline;
