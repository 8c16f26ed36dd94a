//! A uniform sample that depends on the seed and the rows, and not on the order they come in.
//!
//! Each row is ranked by a hash of the seed and its values, and the lowest ranks are drawn. So a new
//! index or a `VACUUM` cannot change the sample.

use std::collections::{BTreeMap, HashMap};

use anyhow::ensure;
use rusqlite::types::ValueRef;

use super::size::RESULT_BYTES;
use crate::sql::{self, Row};

pub(super) const TOO_LARGE: &str = "the samples hold over 8 MiB; select fewer columns or rows";

pub(super) struct Draw {
    size: usize,
    seed: i64,
    drawn: BTreeMap<u128, (Row, usize)>,
    drawn_bytes: usize,
    /// How often each row has been seen, so that identical rows are ranked apart.
    copies: HashMap<u64, u32>,
}

impl Draw {
    pub fn new(size: usize, seed: i64) -> Self {
        Self { size, seed, drawn: BTreeMap::new(), drawn_bytes: 0, copies: HashMap::new() }
    }

    pub fn offer(&mut self, columns: &[String], row: &rusqlite::Row<'_>) -> anyhow::Result<()> {
        const LARGEST_POPULATION: usize = 20_000_000;
        ensure!(self.copies.len() < LARGEST_POPULATION, "the population is over 20 million rows; narrow it");
        let mut hasher = blake3::Hasher::new();
        hasher.update(&self.seed.to_le_bytes());
        for index in 0..columns.len() {
            match row.get_ref_unwrap(index) {
                ValueRef::Null => hasher.update(b"n"),
                ValueRef::Integer(number) => hasher.update(b"i").update(&number.to_le_bytes()),
                ValueRef::Real(number) => hasher.update(b"r").update(&number.to_le_bytes()),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                    hasher.update(b"t").update(&(bytes.len() as u64).to_le_bytes()).update(bytes)
                }
            };
        }
        let copy = self.copies.entry(leading(&hasher) as u64).and_modify(|seen| *seen += 1).or_insert(0);
        let rank = leading(hasher.update(&copy.to_le_bytes()));
        if self.drawn.len() == self.size {
            match self.drawn.last_entry().filter(|last| rank < *last.key()) {
                Some(last) => self.drawn_bytes -= last.remove().1,
                None => return Ok(()),
            }
        }
        let bytes = sql::row_bytes(columns, row);
        self.drawn_bytes += bytes;
        ensure!(self.drawn_bytes <= 2 * RESULT_BYTES, TOO_LARGE);
        self.drawn.insert(rank, (sql::row_json(columns, row), bytes));
        Ok(())
    }

    pub fn into_rows(self) -> Vec<Row> {
        self.drawn.into_values().map(|(row, _)| row).collect()
    }
}

fn leading(hasher: &blake3::Hasher) -> u128 {
    let mut bytes = [0; 16];
    hasher.finalize_xof().fill(&mut bytes);
    u128::from_le_bytes(bytes)
}
