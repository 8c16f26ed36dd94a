//! What an undo record keeps of a row's columns, to know the row again.

use std::ops::Range;

use lantern_jobs::kinds::writeback::value::Value;
use rusqlite::types::ValueRef;
use xxhash_rust::xxh64::xxh64;

const LONGEST_TIMESTAMP: usize = 40;

/// Numbers and timestamps are kept, since it matters whether they rose. Of anything else a short hash is enough.
/// Undo records hold these, so the rule must never change.
pub fn of(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Text(bytes) if is_timestamp(bytes) => value.into(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
            let hash = xxh64(bytes, 0);
            Value::Text((0..12).map(|digit| b'a' + (hash >> (4 * digit)) as u8 % 16).collect())
        }
        _ => value.into(),
    }
}

pub fn of_row(row: &rusqlite::Row<'_>, columns: Range<usize>) -> Vec<Value> {
    columns.map(|index| of(row.get_ref_unwrap(index))).collect()
}

fn is_timestamp(text: &[u8]) -> bool {
    let starts_with_year = text.len() >= 10 && text[..4].iter().all(u8::is_ascii_digit) && text[4] == b'-';
    let is_plain = |byte: &u8| byte.is_ascii_digit() || b"-+:. TZ".contains(byte);
    starts_with_year && text.len() <= LONGEST_TIMESTAMP && text.iter().all(is_plain)
}

/// Whether the mark is a hash, and not a value that can rise.
pub fn is_hash(mark: &Value) -> bool {
    matches!(mark, Value::Text(text) if !is_timestamp(text))
}

pub fn rose(from: &Value, to: &Value) -> bool {
    match (from, to) {
        (Value::Integer(from), Value::Integer(to)) => from < to,
        (Value::Real(from), Value::Real(to)) => from < to,
        (Value::Text(from), Value::Text(to)) => is_timestamp(from) && is_timestamp(to) && from < to,
        _ => false,
    }
}
