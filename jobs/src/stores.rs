//! The formats of store, and a job's snapshots as one connection on which SQL can only read.
//!
//! A format is one file here or in `files/`, and one entry of [`Format`].

mod contents;
mod database;
pub mod files;
mod format;
mod image;
mod interrupter;
mod quadratic;
mod spill;
pub mod sqlite;
mod vfs;

pub use contents::{Contents, LineCounts};
pub use database::{Database, Store, open, open_with_tables};
pub use format::Format;
pub use image::{FileRange, Image, Slice};
