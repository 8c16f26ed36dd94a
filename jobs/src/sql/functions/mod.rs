//! What the `sqlite3` shell has and the bundled SQLite lacks. Turning it on in SQLite's own build takes a variable in
//! the builder's environment, which a `cargo install` would not have.

mod math;
mod percentile;
mod regexp;
mod series;
#[cfg(test)]
mod tests;

use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

/// Safe in a store's views, triggers and indexes.
const PURE: FunctionFlags =
    FunctionFlags::SQLITE_UTF8.union(FunctionFlags::SQLITE_DETERMINISTIC).union(FunctionFlags::SQLITE_INNOCUOUS);

pub fn add(connection: &Connection) -> rusqlite::Result<()> {
    math::add(connection)?;
    percentile::add(connection)?;
    regexp::add(connection)?;
    series::add(connection)
}

fn refusal(cause: String) -> rusqlite::Error {
    rusqlite::Error::UserFunctionError(cause.into())
}
