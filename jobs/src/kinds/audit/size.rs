//! How much a result may hold, and how much of that a row takes.

/// For all the tables of a result together, as JSON.
pub(super) const RESULT_BYTES: usize = 8 << 20;

/// With the names, which the row's JSON repeats.
pub(super) fn row_bytes(columns: &[String], row: &rusqlite::Row<'_>) -> usize {
    let value_bytes = |index| row.get_ref_unwrap(index).as_bytes().map_or(1, <[u8]>::len);
    columns.iter().enumerate().map(|(index, name)| name.len() + r#""":,"#.len() + value_bytes(index)).sum()
}
