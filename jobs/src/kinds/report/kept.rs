//! `chances.csv`: every row of the period with its reason, the known columns first and the time in UTC.

use std::fmt::Write as _;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Context;
use lantern_base::durable;
use tempfile::NamedTempFile;

use super::chance::{AT, COLUMNS, WHY};
use super::figures::time_of;
use crate::rows::{Cell, CsvWriter, Header, Row};

const KNOWN_COLUMNS: usize = WHY + 1;

pub struct Kept {
    path: PathBuf,
    unfinished: NamedTempFile,
    /// Made at the first row, which shows where the operator's own columns are.
    table: Option<Table>,
    at_text: String,
}

struct Table {
    writer: CsvWriter<File>,
    /// For each column of the source, whether it is the operator's own.
    is_own: Vec<bool>,
}

impl Kept {
    pub fn new(out: &Path) -> std::io::Result<Self> {
        let unfinished = tempfile::Builder::new().prefix(durable::TEMPORARY_PREFIX).tempfile_in(out)?;
        Ok(Self { path: out.join("chances.csv"), unfinished, table: None, at_text: String::new() })
    }

    pub fn add(&mut self, row: &Row<'_>, at_seconds: f64) -> anyhow::Result<()> {
        let Table { writer, is_own } = match &mut self.table {
            Some(table) => table,
            None => self.table.insert(Table::start(self.unfinished.as_file(), row.header())?),
        };
        self.at_text.clear();
        write!(self.at_text, "{}", time_of(at_seconds))?;
        let known =
            (0..KNOWN_COLUMNS).map(|column| if column == AT { Cell::Text(&self.at_text) } else { row.get(column) });
        let own = row.cells().zip(&*is_own).filter_map(|((_, cell), is_own)| is_own.then_some(cell));
        writer.write(known.chain(own))
    }

    pub fn finish(self, header: &Header) -> anyhow::Result<()> {
        let finish = || -> anyhow::Result<()> {
            let table = self.table.map_or_else(|| Table::start(self.unfinished.as_file(), header), Ok)?;
            table.writer.finish()?.sync_all()?;
            Ok(self.unfinished.persist(&self.path).map(drop)?)
        };
        finish().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

impl Table {
    fn start(file: &File, header: &Header) -> anyhow::Result<Self> {
        let is_own = |position| (0..KNOWN_COLUMNS).all(|known| header.position(known) != Some(position));
        let is_own: Vec<bool> = (0..header.names().len()).map(is_own).collect();
        let own = header.names().iter().zip(&is_own).filter_map(|(name, is_own)| is_own.then_some(name.as_str()));
        let names = COLUMNS.required.iter().chain(COLUMNS.optional).copied().chain(own);
        Ok(Self { writer: CsvWriter::new(file.try_clone()?, names)?, is_own })
    }
}
