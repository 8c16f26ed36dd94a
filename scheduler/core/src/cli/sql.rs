//! `sql`: one question, and its answer as a table, CSV or JSON.

use std::io::Read;
use std::path::Path;

use anyhow::Context as _;
use lantern_base::terminal::{self, Usage, usage};
use lantern_base::text::{self, counted};
use lantern_jobs::rows::{Cell, CsvWriter};
use lantern_jobs::sql::Row;
use lantern_proto::{LARGEST_PAYLOAD_BYTES, v1};
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::arguments::Sql;
use super::{Context, layout, note};
use crate::client::Client;

/// A table is laid out in memory, and is for people.
const SHOWN_ROWS: usize = 10_000;
/// The last column is shown whole, since nothing has to line up after it.
const WIDEST_CELL: usize = 80;

/// Nothing is printed until all of it has come, so that a part is never taken for the whole.
#[derive(Default)]
struct Rows {
    columns: Vec<String>,
    /// A JSON array on each line.
    lines: Vec<u8>,
}

#[derive(Serialize)]
struct Answer {
    rows: Rows,
    snapshots: Vec<v1::Snapshot>,
}

pub async fn ask(context: &Context, client: &mut Client, arguments: Sql) -> anyhow::Result<u8> {
    let as_csv = arguments.csv;
    if as_csv && context.json {
        return Err(usage("give --csv or --json, and not both"));
    }
    let mut parts = client.sql(request(arguments)?).await?.into_inner();
    let mut answer = Answer { rows: Rows::default(), snapshots: Vec::new() };
    while let Some(part) = parts.message().await? {
        answer.rows.columns.extend(part.columns);
        answer.rows.lines.extend_from_slice(&part.rows);
        answer.snapshots.extend(part.snapshots);
        part.caveats.into_iter().for_each(note);
    }
    if context.json {
        terminal::print_json(&answer);
        return Ok(0);
    }
    let count = answer.rows.lines().count();
    if as_csv {
        answer.rows.print_csv()?;
    } else {
        terminal::print(answer.rows.table()?.trim_end());
        if count > SHOWN_ROWS {
            note(format!("These are the first {SHOWN_ROWS}; --csv and --json give all."));
        }
    }
    let sources: Vec<String> = answer.snapshots.iter().map(|snapshot| in_words(context, snapshot)).collect();
    let from = if sources.is_empty() { String::new() } else { format!(" from {}", sources.join(" and ")) };
    note(format!("{}{from}", counted(count, "row")));
    Ok(0)
}

fn request(Sql { words: mut sources, tables: files, since, until, .. }: Sql) -> anyhow::Result<v1::SqlRequest> {
    let mut sql = sources.pop().unwrap_or_default();
    if sql == "-" {
        let mut bytes = Vec::new();
        std::io::stdin().read_to_end(&mut bytes)?;
        sql = text::decode_lines(&bytes).context("cannot read the SQL").usage()?;
    }
    if !sql.trim().contains([' ', '\t', '\n', '(', '*']) {
        return Err(usage(format!("{sql:?} is not SQL; write the sources first, and then the query in quotes")));
    }
    let mut room_bytes = LARGEST_PAYLOAD_BYTES.saturating_sub(sql.len());
    let mut tables = Vec::new();
    for (name, file_name) in files {
        let content = read_within(Path::new(&file_name), room_bytes);
        let content = content.with_context(|| format!("cannot read {file_name}, for the table {name}")).usage()?;
        room_bytes -= content.len();
        tables.push(v1::SqlTable { name, file_name, content: content.into() });
    }
    Ok(v1::SqlRequest { sources, sql, tables, since, until })
}

/// It may be a pipe, which has no length.
fn read_within(path: &Path, room_bytes: usize) -> anyhow::Result<Vec<u8>> {
    let mut content = Vec::new();
    let path = lantern_base::config::resolve(Path::new(""), path);
    std::fs::File::open(path)?.take(room_bytes as u64 + 1).read_to_end(&mut content)?;
    let most = LARGEST_PAYLOAD_BYTES >> 20;
    anyhow::ensure!(content.len() <= room_bytes, "a question's files may have {most} MiB in all");
    Ok(content)
}

/// Where and when it looked, which an answer of no rows must say too.
fn in_words(context: &Context, snapshot: &v1::Snapshot) -> String {
    let digest: String = snapshot.digest.chars().take(16).collect();
    format!("{} as of {} ({digest})", snapshot.store, context.time(&snapshot.taken_at))
}

impl Rows {
    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.lines.split_inclusive(|byte| *byte == b'\n')
    }

    fn values(&self) -> impl Iterator<Item = serde_json::Result<Vec<Value>>> {
        self.lines().map(serde_json::from_slice)
    }

    fn table(&self) -> anyhow::Result<String> {
        let mut rows = vec![self.columns.clone()];
        for values in self.values().take(SHOWN_ROWS) {
            let shown = |(index, value): (usize, Value)| {
                let whole = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                if index + 1 == self.columns.len() { whole } else { text::excerpt(&whole, WIDEST_CELL) }
            };
            rows.push(values?.into_iter().enumerate().map(shown).collect());
        }
        Ok(layout::align(rows, ""))
    }

    fn print_csv(&self) -> anyhow::Result<()> {
        let mut writer = CsvWriter::new(Vec::new(), &self.columns)?;
        for values in self.values() {
            writer.write(values?.iter().map(cell))?;
        }
        terminal::print_data(&writer.finish()?).context("cannot write the rows")
    }
}

fn cell(value: &Value) -> Cell<'_> {
    match value {
        Value::String(text) => Cell::Text(text),
        _ => value.as_i64().map(Cell::Integer).or(value.as_f64().map(Cell::Real)).unwrap_or(Cell::Null),
    }
}

/// As a list of objects, made one at a time.
impl Serialize for Rows {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::{Error, SerializeSeq};
        let mut list = serializer.serialize_seq(None)?;
        for values in self.values() {
            let row: Row = self.columns.iter().cloned().zip(values.map_err(S::Error::custom)?).collect();
            list.serialize_element(&row)?;
        }
        list.end()
    }
}
