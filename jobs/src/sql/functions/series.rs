//! `generate_series(start, stop, step)`. rusqlite's own refuses a real number, which `:until` may be, and gives no rows
//! for a series that counts down.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{CStr, c_int};

use rusqlite::types::{Value, ValueRef};
use rusqlite::vtab::{
    Context, Filters, IndexConstraintOp, IndexInfo, Module, VTab, VTabConfig, VTabConnection, VTabCursor, sqlite3_vtab,
    sqlite3_vtab_cursor,
};
use rusqlite::{Connection, Error, Result};

use super::math;

const DECLARATION: &CStr = c"CREATE TABLE x(value, start HIDDEN, stop HIDDEN, step HIDDEN)";
const MODULE: Module<Table> = Module::eponymous_only_module();
const DEFAULT_STOP: i64 = u32::MAX as i64;

// The columns. Each is also a bit of a plan, which says that a value for it is passed, in this order.
const VALUE: usize = 0;
const START: usize = 1;
const STOP: usize = 2;
const STEP: usize = 3;

pub fn add(connection: &Connection) -> Result<()> {
    connection.create_module(c"generate_series", &MODULE, None::<()>)
}

#[repr(C)]
struct Table {
    base: sqlite3_vtab,
}

// SAFETY: the pointers in `base` are SQLite's, and go from thread to thread only with their connection.
unsafe impl Send for Table {}

// SAFETY: the struct is `repr(C)`, and begins with its base.
unsafe impl VTab for Table {
    type Aux = ();
    type Cursor<'t> = Cursor;

    fn connect(
        connection: &mut VTabConnection,
        _: Option<&()>,
        _module: &str,
        _schema: &str,
        _table: &str,
        _arguments: &[&str],
    ) -> Result<(Cow<'static, CStr>, Self)> {
        connection.config(VTabConfig::Innocuous)?;
        Ok((DECLARATION.into(), Self { base: sqlite3_vtab::default() }))
    }

    fn best_index(&self, info: &mut IndexInfo) -> Result<bool> {
        use IndexConstraintOp::{SQLITE_INDEX_CONSTRAINT_EQ, SQLITE_INDEX_CONSTRAINT_LE, SQLITE_INDEX_CONSTRAINT_LT};
        let mut is_given = [false; 4];
        let mut chosen = [None; 4];
        for (index, constraint) in info.constraints().enumerate() {
            let column = match (usize::try_from(constraint.column()), constraint.operator()) {
                (Ok(column), SQLITE_INDEX_CONSTRAINT_EQ) if column <= STEP => column,
                (Ok(VALUE), SQLITE_INDEX_CONSTRAINT_LE | SQLITE_INDEX_CONSTRAINT_LT) => VALUE,
                _ => continue,
            };
            is_given[column] = true;
            if constraint.is_usable() {
                chosen[column] = Some(index);
            }
        }
        if !is_given[START] {
            return Err(Error::ModuleError("generate_series() needs its start, as in generate_series(1, 10)".into()));
        }
        // An argument comes from a table that this order of the join has not reached yet.
        if (START..=STEP).any(|column| is_given[column] && chosen[column].is_none()) {
            return Ok(false);
        }
        let mut plan: c_int = 0;
        for (column, index) in chosen.into_iter().enumerate() {
            let Some(index) = index else { continue };
            plan |= 1 << column;
            let mut usage = info.constraint_usage(index);
            usage.set_argv_index(plan.count_ones() as c_int);
            usage.set_omit(column != VALUE);
        }
        info.set_idx_num(plan);
        let rows = if chosen[STOP].or(chosen[VALUE]).is_some() { 1000 } else { DEFAULT_STOP };
        info.set_estimated_rows(rows);
        info.set_estimated_cost(rows as f64);
        Ok(true)
    }

    fn open(&self) -> Result<Cursor> {
        Ok(Cursor::default())
    }
}

#[derive(Default)]
#[repr(C)]
struct Cursor {
    base: sqlite3_vtab_cursor,
    /// By column.
    row: [i64; 4],
    /// No value beyond it is wanted.
    last: i64,
    has_ended: bool,
}

// SAFETY: the struct is `repr(C)`, and begins with its base.
unsafe impl VTabCursor for Cursor {
    fn filter(&mut self, plan: c_int, _: Option<&CStr>, arguments: &Filters<'_>) -> Result<()> {
        self.row = [0, 0, DEFAULT_STOP, 1];
        self.has_ended = false;
        let mut highest = i64::MAX;
        let columns = (VALUE..=STEP).filter(|column| plan & (1 << column) != 0);
        for (column, argument) in columns.zip(arguments.iter()) {
            match (column, argument) {
                (_, ValueRef::Null) => self.has_ended = true,
                (VALUE, ValueRef::Integer(bound)) => highest = bound,
                (VALUE, ValueRef::Real(bound)) => highest = bound.ceil() as i64,
                (VALUE, _) => {}
                _ => self.row[column] = whole_number(argument)?,
            }
        }
        if self.row[STEP] == 0 {
            self.row[STEP] = 1;
        }
        self.row[VALUE] = self.row[START];
        self.last = if self.row[STEP] > 0 { self.row[STOP].min(highest) } else { self.row[STOP] };
        Ok(())
    }

    fn next(&mut self) -> Result<()> {
        match self.row[VALUE].checked_add(self.row[STEP]) {
            Some(value) => self.row[VALUE] = value,
            None => self.has_ended = true,
        }
        Ok(())
    }

    fn eof(&self) -> bool {
        let is_past = if self.row[STEP] > 0 { self.row[VALUE] > self.last } else { self.row[VALUE] < self.last };
        self.has_ended || is_past
    }

    fn column(&self, context: &mut Context, column: c_int) -> Result<()> {
        context.set_result(self.row[column as usize])
    }

    fn rowid(&self) -> Result<i64> {
        Ok(self.row[VALUE])
    }
}

/// The shell would take a date such as '2026-10-12' for 2026.
fn whole_number(argument: ValueRef<'_>) -> Result<i64> {
    match math::number(argument) {
        Value::Integer(number) => Ok(number),
        Value::Real(number) => Ok(number as i64),
        _ => {
            let value = lantern_base::text::excerpt(&crate::sql::json(argument).to_string(), 80);
            Err(Error::ModuleError(format!("generate_series() takes numbers, and {value} is none")))
        }
    }
}
