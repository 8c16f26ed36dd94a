//! Keeping the rows of the lowest [ranks](crate::ranks), within the size of a result.

use std::collections::BTreeMap;

use anyhow::ensure;

use super::size::RESULT_BYTES;
use crate::ranks::Ranks;
use crate::sql::{self, Row};

pub(super) const TOO_LARGE: &str = "the samples hold over 8 MiB; select fewer columns or rows";

pub(super) struct Draw {
    size: usize,
    ranks: Ranks,
    drawn: BTreeMap<u128, (Row, usize)>,
    drawn_bytes: usize,
}

impl Draw {
    pub fn new(size: usize, seed: i64) -> Self {
        Self { size, ranks: Ranks::new(seed), drawn: BTreeMap::new(), drawn_bytes: 0 }
    }

    pub fn offer(&mut self, columns: &[String], row: &rusqlite::Row<'_>) -> anyhow::Result<()> {
        let rank = self.ranks.of_row((0..columns.len()).map(|index| row.get_ref_unwrap(index)))?;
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
