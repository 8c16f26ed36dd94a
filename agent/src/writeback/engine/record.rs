//! The undo record, in JSON Lines: a header, and then `[table, key, old values, new values]` for each changed row.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use indexmap::IndexMap;
use lantern_base::durable;
use lantern_jobs::sql;
use lantern_jobs::writeback::value::Value;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::shape::Shape;

const FORMAT: u32 = 1;
const EXAMPLES_PER_TABLE: u64 = 10;
const MOST_EXAMPLES: usize = 40;

#[derive(Debug, Serialize, Deserialize)]
struct Header<T> {
    format: u32,
    tables: T,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// Its place among the header's tables.
    pub table: usize,
    pub key: Vec<Value>,
    pub old: Vec<Value>,
    pub new: Vec<Value>,
}

impl Entry {
    /// Where, among the table's columns, this row's values changed.
    pub fn changed(&self) -> impl Iterator<Item = usize> {
        (0..self.old.len()).filter(|&at| self.old[at] != self.new[at])
    }

    /// Those of `values` that are in the changed columns, for people to read.
    pub fn shown(&self, shape: &Shape, values: &[Value]) -> sql::Row {
        self.changed().map(|at| (shape.columns[at].clone(), values[at].shown())).collect()
    }
}

/// The rows that a write-back changed, in brief.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Changes {
    /// Rows whose value really changed.
    pub changed: u64,
    pub tables: IndexMap<String, u64>,
    pub examples: Vec<serde_json::Value>,
}

pub struct Writer {
    draft: PathBuf,
    file: BufWriter<File>,
    shapes: Vec<Shape>,
    counts: Vec<u64>,
    examples: Vec<serde_json::Value>,
}

impl Writer {
    /// `draft` must be on the file system where the record is to be kept.
    pub fn create(draft: PathBuf, shapes: Vec<Shape>) -> anyhow::Result<Self> {
        let file = File::options().write(true).create(true).truncate(true).mode(durable::PRIVATE).open(&draft);
        let mut file = BufWriter::with_capacity(1 << 16, file.with_context(|| cannot_write(&draft))?);
        write_line(&mut file, &Header { format: FORMAT, tables: &shapes }).with_context(|| cannot_write(&draft))?;
        Ok(Self { draft, file, counts: vec![0; shapes.len()], shapes, examples: Vec::new() })
    }

    pub fn add(&mut self, entry: &Entry) -> anyhow::Result<()> {
        self.counts[entry.table] += 1;
        if self.counts[entry.table] <= EXAMPLES_PER_TABLE && self.examples.len() < MOST_EXAMPLES {
            let shape = &self.shapes[entry.table];
            let (old, new) = (entry.shown(shape, &entry.old), entry.shown(shape, &entry.new));
            self.examples
                .push(json!({"table": shape.table, "key": shape.shown_key(&entry.key), "old": old, "new": new}));
        }
        let line = (entry.table, &entry.key, &entry.old, &entry.new);
        write_line(&mut self.file, &line).with_context(|| cannot_write(&self.draft))
    }

    pub fn changes(&self) -> Changes {
        let tables = self.shapes.iter().map(|shape| shape.table.clone()).zip(self.counts.iter().copied()).collect();
        Changes { changed: self.counts.iter().sum(), tables, examples: self.examples.clone() }
    }

    /// On disk at `path` when it returns.
    pub fn keep(mut self, path: &Path) -> anyhow::Result<()> {
        let mut keep = || {
            self.file.flush()?;
            self.file.get_ref().sync_all()?;
            std::fs::rename(&self.draft, path)?;
            durable::sync_folder(durable::folder_of(path))
        };
        keep().with_context(|| cannot_write(path))
    }
}

pub fn write_line(file: &mut impl Write, value: &impl Serialize) -> std::io::Result<()> {
    serde_json::to_writer(&mut *file, value)?;
    file.write_all(b"\n")
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write the undo record {}, so the store was left as it was", path.display())
}

pub struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    line: String,
    pub shapes: Vec<Shape>,
}

impl Reader {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            let (mut file, mut line) = (BufReader::new(File::open(path)?), String::new());
            file.read_line(&mut line)?;
            let Header { format, tables } = serde_json::from_str::<Header<serde_json::Value>>(&line)?;
            ensure!(
                format <= FORMAT,
                "its format is version {format}, and this lantern knows {FORMAT}; upgrade lantern"
            );
            Ok(Self { path: path.to_owned(), file, line, shapes: serde_json::from_value(tables)? })
        };
        open().with_context(|| format!("cannot read the undo record {}", path.display()))
    }

    pub fn entry(&mut self) -> anyhow::Result<Option<Entry>> {
        let mut read = || {
            self.line.clear();
            if self.file.read_line(&mut self.line)? == 0 {
                return Ok(None);
            }
            let (table, key, old, new) = serde_json::from_str(&self.line)?;
            let entry = Entry { table, key, old, new };
            let fits = |shape: &Shape| {
                let width = shape.columns.len();
                (entry.key.len(), entry.old.len(), entry.new.len()) == (shape.key_length(), width, width)
            };
            ensure!(
                self.shapes.get(table).is_some_and(fits) && entry.old != entry.new,
                "a row does not fit its header"
            );
            Ok(Some(entry))
        };
        read().with_context(|| format!("the undo record {} is damaged", self.path.display()))
    }
}
