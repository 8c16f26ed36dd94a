//! Ranks for a uniform sample that depends on the seed and the rows, and not on the order they come in.
//!
//! Each row is ranked by a hash of the seed and its values, and the lowest ranks are drawn. So a new
//! index or a `VACUUM` cannot change the sample.

use std::collections::HashMap;

use anyhow::ensure;
use rusqlite::types::ValueRef;

const LARGEST_POPULATION: usize = 20_000_000;

pub struct Ranks {
    seed: i64,
    /// How often each row has been seen, so that identical rows are ranked apart.
    copies: HashMap<u64, u32>,
}

impl Ranks {
    pub fn new(seed: i64) -> Self {
        Self { seed, copies: HashMap::new() }
    }

    pub fn of_row<'a>(&mut self, values: impl Iterator<Item = ValueRef<'a>>) -> anyhow::Result<u128> {
        ensure!(self.copies.len() < LARGEST_POPULATION, "the population is over 20 million rows; narrow it");
        let mut hasher = self.hash(values);
        let copy = self.copies.entry(leading(&hasher) as u64).and_modify(|seen| *seen += 1).or_insert(0);
        Ok(leading(hasher.update(&copy.to_le_bytes())))
    }

    /// The same for every row that has these values.
    pub fn of_group<'a>(&self, values: impl Iterator<Item = ValueRef<'a>>) -> u128 {
        leading(&self.hash(values))
    }

    fn hash<'a>(&self, values: impl Iterator<Item = ValueRef<'a>>) -> blake3::Hasher {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&self.seed.to_le_bytes());
        for value in values {
            match value {
                ValueRef::Null => hasher.update(b"n"),
                ValueRef::Integer(number) => hasher.update(b"i").update(&number.to_le_bytes()),
                ValueRef::Real(number) => hasher.update(b"r").update(&number.to_le_bytes()),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                    hasher.update(b"t").update(&(bytes.len() as u64).to_le_bytes()).update(bytes)
                }
            };
        }
        hasher
    }
}

fn leading(hasher: &blake3::Hasher) -> u128 {
    let mut bytes = [0; 16];
    hasher.finalize_xof().fill(&mut bytes);
    u128::from_le_bytes(bytes)
}
