//! Reading a query's rows within the limits of a result, and saving them with the run.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use rusqlite::Connection;

use super::sample::Draw;
use super::size::{RESULT_BYTES, row_bytes};
use super::spec::SampleSpec;
use crate::period::Period;
use crate::sql::{self, Row};

/// How many rows of one table the result shows. Its file has the rest.
const SHOWN_ROWS: usize = 10_000;
/// A table may always show this much, however little room the others left.
const LEAST_BYTES: usize = 16 << 10;
const FILE_BYTES: usize = 256 << 20;
/// A row is copied several times on its way to JSON.
const ROW_BYTES: usize = 32 << 20;

pub(super) struct Reader<'a> {
    database: &'a Connection,
    period: Period,
    out: &'a Path,
    room_bytes: usize,
}

impl<'a> Reader<'a> {
    pub fn new(database: &'a Connection, period: Period, out: &'a Path) -> Self {
        Self { database, period, out, room_bytes: RESULT_BYTES }
    }

    /// The number of rows, and as many of the first as the result has room for.
    pub fn table(&mut self, key: &str, text: &str) -> anyhow::Result<(u64, Vec<Row>)> {
        let mut file = self.file(key)?;
        let room_bytes = self.room_bytes.max(LEAST_BYTES);
        let mut shown = Vec::new();
        let mut bytes = 0;
        let count = self.each_row(text, |columns, row| {
            if bytes < FILE_BYTES {
                let row = sql::row_json(columns, row);
                bytes += write_line(&mut file, &row)?;
                if shown.len() < SHOWN_ROWS && bytes <= room_bytes {
                    shown.push(row);
                }
            }
            Ok(())
        })?;
        self.room_bytes = self.room_bytes.saturating_sub(serde_json::to_vec(&shown)?.len());
        file.flush()?;
        Ok((count, shown))
    }

    /// The size of the population, and the rows drawn from it.
    pub fn sample(&mut self, key: &str, spec: &SampleSpec) -> anyhow::Result<(u64, Vec<Row>)> {
        let mut draw = Draw::new(spec.size, spec.seed);
        let population = self.each_row(&spec.sql, |columns, row| draw.offer(columns, row))?;
        let rows = draw.into_rows();
        let mut file = self.file(key)?;
        let bytes = rows.iter().map(|row| write_line(&mut file, row)).sum::<anyhow::Result<usize>>()?;
        self.room_bytes = self.room_bytes.checked_sub(bytes).context(super::sample::TOO_LARGE)?;
        file.flush()?;
        Ok((population, rows))
    }

    fn each_row(
        &self,
        text: &str,
        mut visit: impl FnMut(&[String], &rusqlite::Row<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<u64> {
        let mut statement = sql::prepare(self.database, text, self.period)?;
        ensure!(statement.readonly() && statement.column_count() > 0, "an audit's SQL can only read; write a SELECT");
        let columns = sql::columns(&statement);
        let mut rows = statement.raw_query();
        let mut count = 0;
        while let Some(row) = rows.next().map_err(sql::explain)? {
            ensure!(row_bytes(&columns, row) <= ROW_BYTES, "a row is over 32 MiB; select fewer or shorter columns");
            visit(&columns, row)?;
            count += 1;
        }
        Ok(count)
    }

    fn file(&self, key: &str) -> anyhow::Result<BufWriter<File>> {
        let path = self.out.join(format!("{}.jsonl", key.replace('%', "%25").replace('/', "%2F")));
        Ok(BufWriter::new(File::create(&path).with_context(|| format!("cannot write {}", path.display()))?))
    }
}

fn write_line(file: &mut impl Write, row: &Row) -> anyhow::Result<usize> {
    let mut line = serde_json::to_vec(row)?;
    line.push(b'\n');
    file.write_all(&line).context("cannot save its rows")?;
    Ok(line.len())
}
