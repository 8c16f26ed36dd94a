//! Which rows of a log a query needs to see.
//!
//! SQLite tests each row that it is given against the query again, so a plan may give too many but never too few.

use std::ffi::c_int;
use std::ops::RangeInclusive;

use rusqlite::types::ValueRef;
use rusqlite::vtab::{IndexConstraintOp as Operator, IndexFlags, IndexInfo};

pub const LINE: c_int = 0;
const JSON: c_int = 1;
const ROWID: c_int = -1;

/// What SQLite takes an ordinary table to hold, and its rows to cost. With these it orders joins as it would for one.
const ROWS: i64 = 1 << 20;
const ROW_COST: f64 = 3.0;
const SEEK_COST: f64 = 20.0;
/// The first search by text reads the whole log, so any real index is better.
const TEXT_SEARCH_COST: f64 = 1000.0;

/// A plan is written as letters: one for each of its arguments, and then perhaps `FALLING`.
const LINE_IS: char = '=';
const LINE_FROM: char = '>';
const LINE_UP_TO: char = '<';
const TEXT_IS: char = 't';
const FALLING: char = 'f';

/// Tells SQLite how these constraints would be met, and at what cost.
pub fn choose(info: &mut IndexInfo) -> rusqlite::Result<()> {
    let usable = usable_constraints(info)?;
    let first = |wanted| usable.iter().copied().find(|(_, letter)| *letter == wanted);
    let mut chosen = Vec::new();
    let mut is_ordered = true;
    if let Some(line) = first(LINE_IS) {
        chosen.push(line);
        info.set_idx_flags(IndexFlags::SQLITE_INDEX_SCAN_UNIQUE);
        info.set_estimated_rows(1);
        info.set_estimated_cost(SEEK_COST);
    } else if let Some(text) = first(TEXT_IS) {
        chosen.push(text);
        is_ordered = false;
        info.set_estimated_rows(10);
        info.set_estimated_cost(TEXT_SEARCH_COST);
    } else {
        chosen.extend(first(LINE_FROM));
        chosen.extend(first(LINE_UP_TO));
        let rows = [ROWS, ROWS / 4, ROWS / 64][chosen.len()];
        info.set_estimated_rows(rows);
        info.set_estimated_cost(SEEK_COST + ROW_COST * rows as f64);
    }
    let mut plan = String::new();
    for (argument, (constraint, letter)) in (1..).zip(chosen) {
        info.constraint_usage(constraint).set_argv_index(argument);
        plan.push(letter);
    }
    // No two rows have the same line, so later terms of the order change nothing.
    let order = info.order_bys().next().map(|term| (term.column(), term.is_order_by_desc()));
    if is_ordered && let Some((LINE | ROWID, falling)) = order {
        info.set_order_by_consumed(true);
        plan.extend(falling.then_some(FALLING));
    }
    info.set_idx_str(&plan)
}

/// The number of each, and its letter.
fn usable_constraints(info: &IndexInfo) -> rusqlite::Result<Vec<(usize, char)>> {
    let mut usable = Vec::new();
    for (number, constraint) in info.constraints().enumerate().filter(|(_, constraint)| constraint.is_usable()) {
        let letter = match (constraint.column(), constraint.operator()) {
            (LINE | ROWID, Operator::SQLITE_INDEX_CONSTRAINT_EQ | Operator::SQLITE_INDEX_CONSTRAINT_IS) => LINE_IS,
            (LINE | ROWID, Operator::SQLITE_INDEX_CONSTRAINT_GT | Operator::SQLITE_INDEX_CONSTRAINT_GE) => LINE_FROM,
            (LINE | ROWID, Operator::SQLITE_INDEX_CONSTRAINT_LT | Operator::SQLITE_INDEX_CONSTRAINT_LE) => LINE_UP_TO,
            // For one constant text, a scan is cheaper.
            (JSON, Operator::SQLITE_INDEX_CONSTRAINT_EQ | Operator::SQLITE_INDEX_CONSTRAINT_IS)
                if info.collation(number)?.eq_ignore_ascii_case("binary") && info.rhs_value(number)?.is_none() =>
            {
                TEXT_IS
            }
            _ => continue,
        };
        usable.push((number, letter));
    }
    Ok(usable)
}

pub enum Wanted {
    Rising(RangeInclusive<u64>),
    Falling(RangeInclusive<u64>),
    /// The rows whose text has this [`key`].
    Keyed(u64),
}

impl Wanted {
    const NOTHING: Self = Self::Rising(RangeInclusive::new(1, 0));

    /// From a plan, and the values of its arguments.
    pub fn of<'v>(plan: &str, values: impl Iterator<Item = ValueRef<'v>>) -> Self {
        let mut first = 0;
        let mut last = u64::MAX;
        for (letter, value) in plan.chars().zip(values) {
            match (letter, value) {
                (_, ValueRef::Null) | (TEXT_IS, ValueRef::Blob(_)) => return Self::NOTHING,
                (TEXT_IS, ValueRef::Text(text)) => return Self::Keyed(key(text)),
                (TEXT_IS, ValueRef::Integer(number)) => return Self::Keyed(key(number.to_string().as_bytes())),
                (TEXT_IS, ValueRef::Real(_)) => {}
                (_, value) => {
                    let Some(number) = among_lines(value) else { continue };
                    if letter != LINE_UP_TO {
                        first = number.floor() as u64;
                    }
                    if letter != LINE_FROM {
                        last = number.ceil() as u64;
                    }
                }
            }
        }
        if plan.ends_with(FALLING) { Self::Falling(first..=last) } else { Self::Rising(first..=last) }
    }
}

/// Where a value sorts among line numbers, if that is sure. SQLite reads text as a number if it can, and puts any other
/// text after every number.
fn among_lines(value: ValueRef<'_>) -> Option<f64> {
    match value {
        ValueRef::Integer(number) => Some(number as f64),
        ValueRef::Real(number) => Some(number),
        ValueRef::Text(text) => match as_number(text) {
            Some(number) => number.is_finite().then_some(number),
            None => Some(f64::INFINITY),
        },
        ValueRef::Blob(_) | ValueRef::Null => Some(f64::INFINITY),
    }
}

/// The same for any two texts that SQL may take as equal, which beside a numeric column `5` and `5.0` are.
pub fn key(text: &[u8]) -> u64 {
    if let Some(number) = as_number(text) {
        return number.abs().to_bits();
    }
    let mut start = [0; 8];
    start.copy_from_slice(&blake3::hash(text).as_bytes()[..8]);
    u64::from_le_bytes(start)
}

fn as_number(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}
