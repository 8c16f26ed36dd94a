//! The file that travels with a write-back.

use std::path::Path;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::value::Value;
use crate::rows::{self, Columns, Source};

/// It is held in memory on both machines.
const MOST_BYTES: usize = 32 << 20;

/// The default is an empty file, which has whatever columns the SQL asks of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Input {
    pub columns: Vec<String>,
    /// A row of JSON Lines ends before the columns that only later rows have.
    pub rows: Vec<Vec<Value>>,
    /// What stands between the cells, if the file is CSV.
    pub delimiter: Option<char>,
    /// Each row that does not start on the line after the row before it, with its line.
    jumps: Vec<(usize, u64)>,
}

impl Input {
    /// Reads CSV or JSON Lines.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let mut input = Self::default();
        let mut bytes = 0;
        let header = rows::read(Source::File(path), Columns::default(), |row| {
            bytes += row.cells().map(|(_, cell)| size_of::<Value>() + cell.text().len()).sum::<usize>();
            ensure!(bytes <= MOST_BYTES, "the input is too large; split it, or leave out the columns not needed");
            if input.line_of(input.rows.len()) != row.line() {
                input.jumps.push((input.rows.len(), row.line()));
            }
            input.rows.push(row.cells().map(|(_, cell)| cell.sql().into()).collect());
            Ok(())
        })?;
        input.columns = header.names().to_vec();
        input.delimiter = header.delimiter.map(char::from);
        Ok(input)
    }

    pub fn with_columns(columns: Vec<String>) -> Self {
        Self { columns, ..Self::default() }
    }

    /// The line of the file on which a row starts.
    pub fn line_of(&self, row: usize) -> u64 {
        let earlier = &self.jumps[..self.jumps.partition_point(|(jumped, _)| *jumped <= row)];
        let (jumped, line) = earlier.last().copied().unwrap_or((0, 1));
        line + (row - jumped) as u64
    }
}
