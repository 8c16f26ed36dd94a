//! What is kept of the columns that a change did not write, and what it shows when they are read again.

use std::ops::Range;

use lantern_jobs::kinds::writeback::value::Value;
use rusqlite::types::ValueRef;
use xxhash_rust::xxh64::xxh64;

use crate::writeback::engine::shape::{Other, Role};

const LONGEST_TIMESTAMP: usize = 40;
/// Two rows share a smaller integer too easily by chance.
const TELLING_INTEGER: u64 = 1_000_000;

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

/// Whether a row with the marks `now` is the one that had the marks `then`.
///
/// It is if nothing has happened but what happens to any row: a count went up, or a blank was filled in. Otherwise the
/// best sign that it is the same must outweigh the best sign that it is another. `is_shielded` says that a later row
/// has stayed, and is one sign: SQLite reuses only the highest id.
pub fn show_same_row(others: &[Other], then: &[Value], now: &[Value], is_shielded: bool) -> bool {
    let mut only_aged = true;
    let mut for_it = 0;
    let mut against = 0;
    for ((other, then), now) in others.iter().zip(then).zip(now) {
        if *then == Value::Null || other.role == Role::Counter && rose(then, now) {
            continue;
        }
        if then == now {
            for_it = for_it.max(weight_if_kept(other.role, then));
        } else {
            only_aged = false;
            against = against.max(weight_if_changed(other.role, then, now));
        }
    }
    only_aged || for_it + u8::from(is_shielded) > against
}

fn weight_if_kept(role: Role, mark: &Value) -> u8 {
    let is_small = matches!(mark, Value::Integer(number) if number.unsigned_abs() < TELLING_INTEGER);
    match role {
        Role::Unique | Role::Distinct if is_small => 1,
        Role::Unique => 3,
        Role::Distinct => 2,
        Role::Serial | Role::Counter | Role::Common => 0,
    }
}

fn weight_if_changed(role: Role, then: &Value, now: &Value) -> u8 {
    match role {
        Role::Unique => 2,
        Role::Distinct if !rose(then, now) => 2,
        Role::Distinct | Role::Serial | Role::Counter => 1,
        Role::Common => 0,
    }
}
