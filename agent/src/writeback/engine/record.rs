//! The undo record, in JSON Lines: a header, `[table, key, old values, new values, marks]` for each changed row, and
//! an object for each set of twins among them. The first format had no marks and no twins.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use indexmap::IndexMap;
use lantern_base::durable;
use lantern_jobs::kinds::writeback::value::Value;
use lantern_jobs::sql;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::excerpts::Excerpts;
use super::identity::census::{self, Member, Twins};
use super::identity::profile;
use super::session::Session;
use super::shape::Shape;
use super::table::Table;

const FORMAT: u32 = 2;
const EXAMPLES_PER_TABLE: u64 = 10;
const MOST_EXAMPLES: usize = 40;

#[derive(Debug, Serialize, Deserialize)]
pub struct Header {
    format: u32,
    pub tables: Vec<Shape>,
    pub schema_version: Option<i64>,
    /// The foreign keys that the store was already breaking, which the undo may therefore break again.
    #[serde(default)]
    pub unenforced: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct Entry {
    /// Its place among the header's tables.
    pub table: usize,
    pub key: Vec<Value>,
    pub old: Vec<Value>,
    pub new: Vec<Value>,
    #[serde(default)]
    pub marks: Vec<Value>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TwinsLine {
    pub table: usize,
    pub likeness: u64,
    pub twins: Twins,
}

impl Entry {
    /// Where, among the table's columns, this row's values changed.
    pub fn changed(&self) -> impl Iterator<Item = usize> {
        (0..self.old.len()).filter(|&at| self.old[at] != self.new[at])
    }

    /// If not, the job and a trigger moved the row and cancelled out.
    pub fn is_a_change(&self) -> bool {
        self.old != self.new
    }

    /// Those of `values` that are in the changed columns, for people to read.
    pub fn shown(&self, shape: &Shape, values: &[Value]) -> sql::Row {
        self.changed().map(|at| (shape.columns[at].clone(), values[at].shown())).collect()
    }

    /// The change that takes this one back.
    pub fn reversed(self) -> Self {
        Self { old: self.new, new: self.old, ..self }
    }
}

/// The rows that a write-back changed, in brief.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Changes {
    /// Rows whose value really changed.
    pub changed: u64,
    pub tables: IndexMap<String, u64>,
    pub examples: Vec<serde_json::Value>,
}

pub struct Writer {
    pub draft: PathBuf,
    file: BufWriter<File>,
    shapes: Vec<Shape>,
    counts: Vec<u64>,
    examples: Excerpts,
    /// For each table whose rowids can change, the likenesses of the written rows that have no key.
    keyless: Vec<Option<HashMap<u64, Twins>>>,
}

impl Writer {
    /// Call it under the write lock. `draft` must be on the file system where the record is to be kept.
    pub fn create(
        session: &Session,
        draft: PathBuf,
        mut shapes: Vec<Shape>,
        unenforced: Vec<String>,
    ) -> anyhow::Result<Self> {
        let mut keyless = Vec::new();
        for shape in &mut shapes {
            shape.last = profile::last_row(&session.connection, shape)?;
            let can_move = Table::read(&session.connection, &shape.table)?.find(&shape.locator[0]).is_none();
            keyless.push(can_move.then(HashMap::new));
        }
        let schema_version = Some(session.version("schema_version")?);
        let header = Header { format: FORMAT, tables: shapes, schema_version, unenforced };
        let file = File::options().write(true).create(true).truncate(true).mode(durable::PRIVATE).open(&draft);
        let mut file = BufWriter::with_capacity(1 << 16, file.with_context(|| cannot_write(&draft))?);
        write_line(&mut file, &header).with_context(|| cannot_write(&draft))?;
        let shapes = header.tables;
        Ok(Self { draft, file, counts: vec![0; shapes.len()], shapes, examples: Excerpts::new(MOST_EXAMPLES), keyless })
    }

    pub fn add(&mut self, entry: &Entry) -> anyhow::Result<()> {
        let shape = &self.shapes[entry.table];
        self.counts[entry.table] += u64::from(entry.is_a_change());
        if entry.is_a_change() && self.counts[entry.table] <= EXAMPLES_PER_TABLE {
            let old = entry.shown(shape, &entry.old);
            let new = entry.shown(shape, &entry.new);
            self.examples
                .offer(json!({"table": shape.table, "key": shape.shown_key(&entry.key), "old": old, "new": new}));
        }
        if let Some(likenesses) = &mut self.keyless[entry.table]
            && !census::has_witness(shape, &entry.key)
            && let Some(member) = Member::of(shape, &entry.key, &entry.marks)
        {
            likenesses.insert(member.likeness, Twins::default());
        }
        let line = (entry.table, &entry.key, &entry.old, &entry.new, &entry.marks);
        write_line(&mut self.file, &line).with_context(|| cannot_write(&self.draft))
    }

    pub fn changes(&self) -> Changes {
        let tables = self.shapes.iter().map(|shape| shape.table.clone()).zip(self.counts.iter().copied()).collect();
        Changes { changed: self.counts.iter().sum(), tables, examples: self.examples.rows.clone() }
    }

    /// Adds the twins. After this the draft can be read.
    pub fn finish(&mut self, session: &Session) -> anyhow::Result<()> {
        for (table, groups) in std::mem::take(&mut self.keyless).into_iter().enumerate() {
            let Some(mut groups) = groups.filter(|groups| !groups.is_empty()) else { continue };
            census::scan(&session.connection, &self.shapes[table], |member| {
                if let Some(twins) = groups.get_mut(&member.likeness) {
                    twins.add(&member);
                }
            })?;
            for (likeness, twins) in groups.into_iter().filter(|(_, twins)| twins.count > 1) {
                let line = TwinsLine { table, likeness, twins };
                write_line(&mut self.file, &line).with_context(|| cannot_write(&self.draft))?;
            }
        }
        self.file.flush().with_context(|| cannot_write(&self.draft))
    }

    /// The finished draft is on disk at `path` when it returns.
    pub fn keep(self, path: &Path) -> anyhow::Result<()> {
        let keep = || {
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
    pub header: Header,
    /// Whole once the last entry has been read.
    pub twins: Vec<TwinsLine>,
}

impl Reader {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            let mut file = BufReader::new(File::open(path)?);
            let mut line = String::new();
            file.read_line(&mut line)?;
            let header: serde_json::Value = serde_json::from_str(&line)?;
            let format = header["format"].as_u64().unwrap_or_default();
            ensure!(
                format <= FORMAT.into(),
                "its format is version {format}, and this lantern knows {FORMAT}; upgrade lantern"
            );
            let header = Header::deserialize(header)?;
            ensure!(header.tables.iter().all(|shape| !shape.locator.is_empty()), "its header is damaged");
            Ok(Self { path: path.to_owned(), file, line, header, twins: Vec::new() })
        };
        open().with_context(|| format!("cannot read the undo record {}", path.display()))
    }

    pub fn entry(&mut self) -> anyhow::Result<Option<Entry>> {
        self.read_entry().with_context(|| format!("the undo record {} is damaged", self.path.display()))
    }

    fn read_entry(&mut self) -> anyhow::Result<Option<Entry>> {
        loop {
            self.line.clear();
            if self.file.read_line(&mut self.line)? == 0 {
                return Ok(None);
            }
            if self.line.starts_with('{') {
                self.twins.push(serde_json::from_str(&self.line)?);
                continue;
            }
            let entry: Entry = serde_json::from_str(&self.line)?;
            let fits = |shape: &Shape| {
                let lengths = [&entry.key, &entry.old, &entry.new, &entry.marks].map(Vec::len);
                lengths == [shape.key_length(), shape.columns.len(), shape.columns.len(), shape.others.len()]
            };
            ensure!(self.header.tables.get(entry.table).is_some_and(fits), "a row does not fit its header");
            return Ok(Some(entry));
        }
    }
}
