//! Reading and writing single rows for an undo.

use anyhow::ensure;
use lantern_jobs::kinds::writeback::value::Value;
use lantern_jobs::sql::{explain, quote};
use rusqlite::ErrorCode;

use crate::writeback::engine::identity::census::digest;
use crate::writeback::engine::record::Entry;
use crate::writeback::engine::session::Session;
use crate::writeback::engine::shape::{Shape, matching, qualified};
use crate::writeback::engine::table::Table;

/// An entry whose row the store would not give its new values, and why.
pub type Refused = (Entry, String);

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

    pub fn is_by_triggers(&self, entry: &Entry, at: usize) -> bool {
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
