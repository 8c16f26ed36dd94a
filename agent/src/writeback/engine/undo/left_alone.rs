//! The list of the rows that an undo does not restore.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Context;
use lantern_base::durable;
use lantern_jobs::kinds::writeback::value::Value;
use serde_json::json;

use crate::writeback::engine::excerpts::Excerpts;
use crate::writeback::engine::record::{Entry, write_line};
use crate::writeback::engine::shape::Shape;

const MOST_LISTED: usize = 200;

pub struct LeftAlone<'a> {
    path: &'a Path,
    shapes: &'a [Shape],
    /// Made with its first row.
    file: Option<BufWriter<File>>,
    first: Excerpts,
    pub count: u64,
}

impl<'a> LeftAlone<'a> {
    pub fn new(path: &'a Path, shapes: &'a [Shape]) -> anyhow::Result<Self> {
        durable::remove(path)?;
        Ok(Self { path, shapes, file: None, first: Excerpts::new(MOST_LISTED), count: 0 })
    }

    /// `now` is what the row holds in all the written columns.
    pub fn add(&mut self, entry: &Entry, why: &str, now: Option<&[Value]>) -> anyhow::Result<()> {
        let shape = &self.shapes[entry.table];
        let now = now.map(|now| entry.shown(shape, now));
        let row = json!({"table": shape.table, "key": shape.shown_key(&entry.key), "why": why, "now": now});
        let cannot_write = || format!("cannot write {}", self.path.display());
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(BufWriter::new(File::create(self.path).with_context(cannot_write)?)),
        };
        write_line(file, &row).with_context(cannot_write)?;
        self.count += 1;
        self.first.offer(row);
        Ok(())
    }

    /// Returns the first rows. The file has them all.
    pub fn finish(self) -> anyhow::Result<Vec<serde_json::Value>> {
        if let Some(mut file) = self.file {
            file.flush().with_context(|| format!("cannot write {}", self.path.display()))?;
        }
        Ok(self.first.rows)
    }
}
