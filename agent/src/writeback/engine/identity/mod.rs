//! Telling whether a row is the one that was written.
//!
//! SQLite gives a deleted row's id to the next insert, and renumbers rows that have no declared key. So an undo
//! record keeps a mark of each column (`marks`), what such a mark is worth (`profile`), and which
//! rows had twins (`census`). `evidence` weighs them.

pub mod census;
pub mod evidence;
pub mod marks;
pub mod profile;
