//! Telling whether a row is the one that was written.
//!
//! SQLite gives a deleted row's id to the next insert, and renumbers rows that have no declared key. So an undo
//! record keeps a mark of each column that was not written (`marks`), what such a mark is worth (`profile`), and which
//! rows had twins (`census`). An undo weighs them.

pub mod census;
pub mod marks;
pub mod profile;
