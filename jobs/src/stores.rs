//! The formats of store, and a job's snapshots as one connection on which SQL can only read.
//!
//! A format is one file or folder here, and one entry of [`Format`].

mod contents;
mod database;
mod format;
mod interrupter;
pub mod jsonl;
mod quadratic;
mod spill;
pub mod sqlite;
mod vfs;

pub use contents::{Contents, Image, LineCounts};
pub use database::{Database, Store, open, open_with_tables};
pub use format::Format;
