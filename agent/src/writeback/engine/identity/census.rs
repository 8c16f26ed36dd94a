//! Counting the rows that look alike, in a table whose rowids can change.

use lantern_jobs::kinds::writeback::value::Value;
use lantern_jobs::sql::explain;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::Xxh64;

use super::marks;
use crate::writeback::engine::shape::Shape;

/// A row, as far as it can be told from others.
#[derive(Debug, Clone, Copy)]
pub struct Member {
    /// Rows that share this are twins.
    pub likeness: u64,
    pub rowid: i64,
    /// A digest of all its marks, in which twins can still differ.
    pub exact: u64,
}

/// The rows of one likeness.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Twins {
    pub count: u64,
    /// A digest of their rowids, in any order.
    pub rowids: u64,
    /// The same of their marks.
    pub content: u64,
}

impl Twins {
    pub fn add(&mut self, member: &Member) {
        self.count += 1;
        self.rowids = self.rowids.wrapping_add(digest([&Value::Integer(member.rowid)]));
        self.content = self.content.wrapping_add(member.exact);
    }

    pub fn of<'a>(members: impl IntoIterator<Item = &'a Member>) -> Self {
        let mut twins = Self::default();
        members.into_iter().for_each(|member| twins.add(member));
        twins
    }
}

impl Member {
    /// `None` unless the key starts with a rowid.
    pub fn of(shape: &Shape, key: &[Value], marks: &[Value]) -> Option<Self> {
        let [Value::Integer(rowid), witness @ ..] = key else { return None };
        let likeness = if has_witness(shape, key) {
            digest(witness)
        } else {
            let naming = shape.others.iter().zip(marks).filter(|(other, _)| other.names_the_row);
            digest(witness.iter().chain(naming.map(|(_, mark)| mark)))
        };
        Some(Self { likeness, rowid: *rowid, exact: digest(marks) })
    }
}

/// Whether the key has columns that tell its row from all others. A unique index lets NULL repeat.
pub fn has_witness(shape: &Shape, key: &[Value]) -> bool {
    let witness = &key[shape.locator.len()..];
    !shape.digest && !witness.is_empty() && !witness.contains(&Value::Null)
}

/// Reads the whole table once.
pub fn scan(connection: &Connection, shape: &Shape, mut visit: impl FnMut(Member)) -> anyhow::Result<()> {
    let selected = [shape.key("t"), shape.other_columns("t")].concat();
    let query = format!("SELECT {} FROM {} t", selected.join(", "), shape.sql_name());
    let mut statement = connection.prepare(&query).map_err(explain)?;
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().map_err(explain)? {
        let key = Value::of_row(row, 0..shape.key_length());
        let marks = marks::of_row(row, shape.key_length()..selected.len());
        if let Some(member) = Member::of(shape, &key, &marks) {
            visit(member);
        }
    }
    Ok(())
}

/// Undo records hold these, so the rule must never change.
pub fn digest<'a>(values: impl IntoIterator<Item = &'a Value>) -> u64 {
    let mut hasher = Xxh64::new(0);
    for value in values {
        let (tag, word, bytes): (u8, u64, &[u8]) = match value {
            Value::Null => (b'n', 0, &[]),
            Value::Integer(number) => (b'i', number.cast_unsigned(), &[]),
            Value::Real(number) => (b'r', number.to_bits(), &[]),
            Value::Text(bytes) => (b't', bytes.len() as u64, bytes),
            Value::Blob(bytes) => (b'b', bytes.len() as u64, bytes),
        };
        hasher.update(&[tag]);
        hasher.update(&word.to_le_bytes());
        hasher.update(bytes);
    }
    hasher.digest()
}
