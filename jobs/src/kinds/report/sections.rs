//! The operator's own tables. The first rows of each are shown, and all are kept as CSV.

use anyhow::Context;
use lantern_base::durable;
use lantern_base::text::excerpt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::result::SectionRows;
use super::{Setting, Spec};
use crate::rows::{self, Cell, Columns, CsvWriter, Source};
use crate::sql;

const SHOWN_ROWS: usize = 200;
const CELL_CHARS: usize = 1000;

#[derive(Serialize, Deserialize)]
pub struct Section {
    pub title: String,
    pub columns: Vec<String>,
    pub shown: Vec<Vec<Value>>,
    pub total_rows: usize,
    /// The file that has every row, unless there are none.
    pub file_name: String,
}

impl Section {
    pub fn rows(&self) -> SectionRows {
        let row = |cells: &Vec<Value>| self.columns.iter().cloned().zip(cells.iter().cloned()).collect::<sql::Row>();
        SectionRows { count: self.total_rows, rows: self.shown.iter().map(row).collect() }
    }
}

pub fn read(spec: &Spec, setting: &Setting<'_>) -> anyhow::Result<Vec<Section>> {
    let read = |(index, (title, text)): (usize, (&String, &String))| {
        read_one(title, text, format!("section-{}.csv", index + 1), setting)
            .with_context(|| format!("the section {title:?}"))
    };
    spec.sections.iter().enumerate().map(read).collect()
}

fn read_one(title: &str, text: &str, file_name: String, setting: &Setting<'_>) -> anyhow::Result<Section> {
    let source = Source::Query { connection: setting.database, text, period: setting.period };
    let mut shown = Vec::new();
    let mut total_rows = 0;
    let mut table = None;
    let unfinished = tempfile::Builder::new().prefix(durable::TEMPORARY_PREFIX).tempfile_in(setting.out)?;
    let header = rows::read(source, Columns::default(), |row| {
        setting.stop.check()?;
        let table = match &mut table {
            Some(table) => table,
            None => table.insert(CsvWriter::new(unfinished.as_file().try_clone()?, row.header().names())?),
        };
        total_rows += 1;
        if shown.len() < SHOWN_ROWS {
            shown.push(row.cells().map(|(_, cell)| shortened(cell)).collect());
        }
        table.write(row.cells().map(|(_, cell)| cell))
    })?;
    if let Some(table) = table {
        table.finish()?.sync_all()?;
        unfinished.persist(setting.out.join(&file_name))?;
    }
    Ok(Section { title: title.to_owned(), columns: header.names().to_vec(), shown, total_rows, file_name })
}

fn shortened(cell: Cell<'_>) -> Value {
    match cell {
        Cell::Text(text) => excerpt(text, CELL_CHARS).into(),
        other => other.json(),
    }
}
