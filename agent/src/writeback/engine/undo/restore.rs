//! Giving rows their wanted values, whatever triggers, cascades and unique indexes make of each step.

use std::collections::HashSet;

use anyhow::ensure;
use lantern_jobs::kinds::writeback::value::Value;
use lantern_jobs::sql::{explain, quote};
use rusqlite::ErrorCode;

use super::unique;
use crate::writeback::engine::identity::census::digest;
use crate::writeback::engine::record::Entry;
use crate::writeback::engine::session::Session;
use crate::writeback::engine::shape::{Shape, matching, qualified};
use crate::writeback::engine::table::Table;

/// Triggers that feed one another settle a level in each round.
const MOST_ROUNDS: usize = 8;

/// An entry whose row the store would not give its new values, and why.
pub type Refused = (Entry, String);

/// Visits the entries to be written, and can be called again.
pub type Entries<'a> = &'a dyn Fn(&mut dyn FnMut(Entry) -> anyhow::Result<()>) -> anyhow::Result<()>;

pub struct Restorer<'a> {
    pub session: &'a Session,
    pub shapes: &'a [Shape],
    pub tables: Vec<Table>,
}

impl<'a> Restorer<'a> {
    pub fn new(session: &'a Session, shapes: &'a [Shape]) -> anyhow::Result<Self> {
        let tables = shapes.iter().map(|shape| Table::read(&session.connection, &shape.table));
        Ok(Self { session, shapes, tables: tables.collect::<anyhow::Result<_>>()? })
    }

    /// Gives each entry's row its new values. `is_whole` says that no row of the change is being left alone.
    pub fn restore(&self, entries: Entries<'_>, is_whole: bool) -> anyhow::Result<Vec<Refused>> {
        // A parent and its children cannot be restored at the same instant.
        self.session.execute("PRAGMA defer_foreign_keys = ON")?;
        let mut refused = Vec::new();
        entries(&mut |entry| {
            refused.extend(self.write_own(&entry)?.map(|why| (entry, why)));
            Ok(())
        })?;
        let mut refused = unique::untangle(self, refused)?;
        if self.tables.iter().any(|table| table.has_triggers) || self.session.has_foreign_keys_on()? {
            let overruled = self.settle(entries, &refused, is_whole && refused.is_empty())?;
            refused.extend(overruled);
        }
        Ok(refused)
    }

    /// Restoring one row can fire a trigger that moves another, such as a count in its parent. So the rows are read
    /// back and corrected until they stay. Returns those that do not.
    fn settle(&self, entries: Entries<'_>, refused: &[Refused], is_whole: bool) -> anyhow::Result<Vec<Refused>> {
        let refused: HashSet<_> = refused.iter().map(|(entry, _)| row_of(entry)).collect();
        let astray = |entry: &Entry| {
            if refused.contains(&row_of(entry)) {
                return Ok(Vec::new());
            }
            let now = self.read(entry, &self.shapes[entry.table].columns)?;
            // While some rows stay as they are, a trigger knows better than the record what its own column should hold.
            let is_triggers_own = |at: usize| !is_whole && self.is_by_triggers(entry, at) && now[at] != entry.old[at];
            anyhow::Ok(entry.changed().filter(|&at| now[at] != entry.new[at] && !is_triggers_own(at)).collect())
        };
        let mut corrected_before = None;
        for _ in 0..MOST_ROUNDS {
            let mut corrected = 0_u64;
            entries(&mut |entry| {
                let columns: Vec<usize> = astray(&entry)?;
                if !columns.is_empty() {
                    corrected = corrected.wrapping_add(digest(&entry.key) ^ entry.table as u64);
                    self.write(&entry, &columns, &entry.new)?;
                }
                Ok(())
            })?;
            if corrected == 0 {
                return Ok(Vec::new());
            }
            if corrected_before.replace(corrected) == Some(corrected) {
                break;
            }
        }
        // A trigger may insist on a column of its own, such as the time of the last update.
        let mut overruled = Vec::new();
        entries(&mut |entry| {
            if astray(&entry)?.into_iter().any(|at| !self.is_by_triggers(&entry, at)) {
                overruled.push((entry, "a trigger puts another value in its place".into()));
            }
            Ok(())
        })?;
        Ok(overruled)
    }

    fn is_by_triggers(&self, entry: &Entry, at: usize) -> bool {
        let shape = &self.shapes[entry.table];
        shape.by_triggers.contains(&shape.columns[at])
    }

    /// The columns that the job itself changed in this row.
    pub fn own_columns(&self, entry: &Entry) -> Vec<usize> {
        entry.changed().filter(|&at| !self.is_by_triggers(entry, at)).collect()
    }

    /// Returns why the store would not take the values.
    pub fn write_own(&self, entry: &Entry) -> anyhow::Result<Option<String>> {
        let columns = self.own_columns(entry);
        if columns.is_empty() { Ok(None) } else { self.write(entry, &columns, &entry.new) }
    }

    /// Gives the entry's row those of `values` that are in `columns`, or returns why the store would not take them.
    pub fn write(&self, entry: &Entry, columns: &[usize], values: &[Value]) -> anyhow::Result<Option<String>> {
        let shape = &self.shapes[entry.table];
        let table = &self.tables[entry.table];
        let mut statement = self.session.connection.prepare_cached(&update(shape, table, columns)).map_err(explain)?;
        let values: Vec<&Value> =
            columns.iter().map(|&at| &values[at]).chain(&entry.key[..shape.locator.len()]).collect();
        let mut attempt = || match statement.execute(rusqlite::params_from_iter(&values)) {
            Ok(0) => Ok(Err("the store ignored the update".to_owned())),
            Ok(_) => Ok(Ok(())),
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => {
                ensure!(!self.session.connection.is_autocommit(), "the store rolled the undo back: {}", explain(error));
                Ok(Err(explain(error).to_string()))
            }
            Err(error) => Err(explain(error)),
        };
        // A trigger's `RAISE(FAIL)` keeps what came before it.
        let written = if table.has_triggers { self.session.tentatively(attempt)? } else { attempt()? };
        Ok(written.err())
    }

    pub fn read(&self, entry: &Entry, columns: &[String]) -> anyhow::Result<Vec<Value>> {
        let shape = &self.shapes[entry.table];
        let mut select =
            self.session.connection.prepare_cached(&shape.select(&qualified("t", columns))).map_err(explain)?;
        let locator = rusqlite::params_from_iter(&entry.key[..shape.locator.len()]);
        select.query_row(locator, |row| Ok(Value::of_row(row, 0..columns.len()))).map_err(explain)
    }
}

/// What tells an entry from the others of its record.
pub fn row_of(entry: &Entry) -> (usize, u64) {
    (entry.table, digest(&entry.key))
}

/// Takes the values and then the row's locator.
pub fn update(shape: &Shape, table: &Table, columns: &[usize]) -> String {
    let set: Vec<String> =
        columns.iter().zip(1..).map(|(&at, n)| format!("{} = ?{n}", quote(&shape.columns[at]))).collect();
    let same_row = matching(&qualified("t", &shape.locator), set.len() + 1);
    // `OR ABORT` overrules the table's `ON CONFLICT REPLACE`. It would overrule what its triggers say too.
    let verb = if table.says("CONFLICT") { "UPDATE OR ABORT" } else { "UPDATE" };
    format!("{verb} {} AS t SET {} WHERE {same_row}", shape.sql_name(), set.join(", "))
}
