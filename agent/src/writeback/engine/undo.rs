//! Putting back the values in an undo record, under the same guard as the write-back that made it.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use lantern_jobs::sql::{explain, quote};
use rusqlite::ErrorCode;
use serde_json::json;

use super::locate::{Holds, Locator};
use super::record::{Entry, Reader, Writer, write_line};
use super::session::{Access, Session, Target, explain_failure};
use super::shape::{Shape, matching};
use super::transaction::Recorded;
use super::watch::Watch;
use super::{capture, survey};

const MOST_LISTED: usize = 200;
const MOST_RETRIED: usize = 100_000;

#[derive(Clone, Copy)]
pub struct Undo<'a> {
    pub target: &'a Target,
    /// The record of the change to undo.
    pub record: &'a Path,
    /// Where the values that the undo overwrites are kept, as an undo record.
    pub backup: &'a Path,
    /// Where every row that is left alone is listed, if there is one.
    pub left_alone: &'a Path,
    /// An empty folder on the file system of `backup`.
    pub scratch: &'a Path,
    pub watch: &'a Watch,
}

#[derive(Debug, Clone, Default, serde::Serialize)]
pub struct Undone {
    pub restored: u64,
    /// Rows that held their old values already.
    pub already_restored: u64,
    pub left_alone: u64,
    /// The first of them: `{table, key, why, now}`.
    pub left_alone_rows: Vec<serde_json::Value>,
}

struct Progress {
    undone: Undone,
    shapes: Vec<Shape>,
    list_path: PathBuf,
    list: Option<BufWriter<File>>,
}

impl Undo<'_> {
    pub fn run(&self, recorded: Recorded<'_>) -> anyhow::Result<Undone> {
        self.transact(recorded).map_err(|error| explain_failure(error, self.target, self.watch))
    }

    fn transact(&self, recorded: Recorded<'_>) -> anyhow::Result<Undone> {
        let mut record = Reader::open(self.record)?;
        self.target.store.check_writable()?;
        let session = Session::open(self.target, Access::Write, self.watch)?;
        // A parent and its children cannot be restored at the same instant.
        session.execute("BEGIN IMMEDIATE; PRAGMA defer_foreign_keys = ON")?;
        let shapes = record.shapes.clone();
        let mut progress =
            Progress { undone: Undone::default(), shapes, list_path: self.left_alone.into(), list: None };

        // Every row is judged before any is written, or the undo's own triggers would look like someone's edits.
        let mut backup = Writer::create(self.scratch.join("backup.jsonl"), record.shapes.clone())?;
        let mut locator = Locator::new(&session, &record.shapes);
        while let Some(mut entry) = record.entry()? {
            match locator.find(&mut entry)? {
                Holds::New => backup.add(&Entry { old: entry.new, new: entry.old, ..entry })?,
                Holds::Old => progress.undone.already_restored += 1,
                Holds::Gone => progress.leave(&entry, "deleted or replaced since", None)?,
                Holds::Other(now) => {
                    progress.leave(&entry, "changed since", Some(entry.shown(&record.shapes[entry.table], &now)))?;
                }
            }
        }
        let changes = backup.changes();
        if changes.changed > 0 {
            let written: Vec<&Shape> = record.shapes.iter().filter(|shape| changes.tables[&shape.table] > 0).collect();
            forbid_deletes(&session, &written)?;
            backup.keep(self.backup)?;
            session.guard.enforce(|| restore(&session, Reader::open(self.backup)?, &mut progress))?;
        }
        progress.list.as_mut().map(Write::flush).transpose().context("cannot list the rows that were left alone")?;
        if progress.undone.restored > 0 {
            recorded(&changes)?;
            self.watch.check()?;
            session.execute("COMMIT").context("cannot commit")?;
        }
        Ok(progress.undone)
    }
}

fn update(shape: &Shape, columns: impl Iterator<Item = usize>) -> String {
    let set: Vec<String> = columns.zip(1..).map(|(at, n)| format!("{} = ?{n}", quote(&shape.columns[at]))).collect();
    let same_row = matching(&shape.key("t")[..shape.locator.len()], set.len() + 1);
    format!("UPDATE {} AS t SET {} WHERE {same_row}", shape.sql_name(), set.join(", "))
}

fn forbid_deletes(session: &Session, shapes: &[&Shape]) -> anyhow::Result<()> {
    let prepare = |shape: &&Shape| session.connection.prepare(&update(shape, 0..shape.columns.len())).map(drop);
    let ((), reach) = session.guard.enforce(|| shapes.iter().try_for_each(prepare).map_err(explain))?;
    capture::forbid_deletes(session, &survey::written(session, &reach, None)?, reach.by_trigger)
}

fn restore(session: &Session, mut wanted: Reader, progress: &mut Progress) -> anyhow::Result<()> {
    let mut refused = Vec::new();
    while let Some(entry) = wanted.entry()? {
        match progress.write(session, &entry)? {
            Some(why) if refused.len() < MOST_RETRIED => refused.push((entry, why)),
            Some(why) => progress.leave(&entry, &why, None)?,
            None => {}
        }
    }
    // A unique value may be free only once another row has been restored.
    loop {
        let waiting = std::mem::take(&mut refused);
        let count = waiting.len();
        for (entry, _) in waiting.into_iter().rev() {
            refused.extend(progress.write(session, &entry)?.map(|why| (entry, why)));
        }
        if refused.len() == count {
            return refused.iter().try_for_each(|(entry, why)| progress.leave(entry, why, None));
        }
    }
}

impl Progress {
    /// Gives the row the entry's new values, or returns why the store would not take them.
    fn write(&mut self, session: &Session, entry: &Entry) -> anyhow::Result<Option<String>> {
        let shape = &self.shapes[entry.table];
        let mut statement = session.connection.prepare_cached(&update(shape, entry.changed())).map_err(explain)?;
        let values = entry.changed().map(|at| &entry.new[at]).chain(&entry.key[..shape.locator.len()]);
        match statement.execute(rusqlite::params_from_iter(values)) {
            Ok(0) => Ok(Some("the store ignored the update".into())),
            Ok(_) => {
                self.undone.restored += 1;
                Ok(None)
            }
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => {
                ensure!(!session.connection.is_autocommit(), "the store rolled the undo back: {}", explain(error));
                Ok(Some(explain(error).to_string()))
            }
            Err(error) => Err(explain(error)),
        }
    }

    fn leave(&mut self, entry: &Entry, why: &str, now: Option<lantern_jobs::sql::Row>) -> anyhow::Result<()> {
        let shape = &self.shapes[entry.table];
        let row = json!({"table": shape.table, "key": shape.shown_key(&entry.key), "why": why, "now": now});
        let cannot_write = || format!("cannot write {}", self.list_path.display());
        let list = match &mut self.list {
            Some(list) => list,
            none => none.insert(BufWriter::new(File::create(&self.list_path).with_context(cannot_write)?)),
        };
        write_line(list, &row).with_context(cannot_write)?;
        self.undone.left_alone += 1;
        if self.undone.left_alone_rows.len() < MOST_LISTED {
            self.undone.left_alone_rows.push(row);
        }
        Ok(())
    }
}

/// Whether the transaction that a record was written for reached the store.
///
/// One row that holds its new values is enough: a change must not lose its undo because most of its rows were
/// edited later, and undoing one that never happened leaves the rows that hold their old values as they are.
pub fn was_committed(target: &Target, record: &Path, watch: &Watch) -> anyhow::Result<bool> {
    let look = || {
        let mut record = Reader::open(record)?;
        // Only a connection that may write can roll back what a killed writer left in a journal.
        let session = Session::open(target, Access::Write, watch)?;
        session.execute("BEGIN")?;
        let mut locator = Locator::new(&session, &record.shapes);
        while let Some(mut entry) = record.entry()? {
            if locator.find(&mut entry)? == Holds::New {
                return Ok(true);
            }
        }
        Ok(false)
    };
    look().map_err(|error| explain_failure(error, target, watch))
}
