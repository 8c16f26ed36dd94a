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
pub struct Input {
    pub columns: Vec<String>,
    /// A row of JSON Lines ends before the columns that only later rows have.
    pub rows: Vec<Vec<Value>>,
}

impl Input {
    /// Reads CSV or JSON Lines.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let header = rows::read(Source::File(path), Columns::default(), |row| {
            bytes += row.cells().map(|(_, cell)| size_of::<Value>() + cell.text().len()).sum::<usize>();
            ensure!(bytes <= MOST_BYTES, "the input is too large; split it, or leave out the columns not needed");
            rows.push(row.cells().map(|(_, cell)| cell.sql().into()).collect());
            Ok(())
        })?;
        Ok(Self { columns: header.names().to_vec(), rows })
    }

    pub fn with_columns(columns: Vec<String>) -> Self {
        Self { columns, rows: Vec::new() }
    }
}
