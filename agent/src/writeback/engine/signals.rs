//! The `[outcome]` table of a job, checked against the store, and the SQL that is built from it.

use std::ffi::CString;
use std::ptr;

use anyhow::{Context, bail, ensure};
use lantern_jobs::kinds::writeback::Outcome;
use lantern_jobs::kinds::writeback::basis::PerSignal;
use lantern_jobs::kinds::writeback::value::Value;
use lantern_jobs::period::Period;
use lantern_jobs::sql::{self, quote};
use rusqlite::{OptionalExtension, ffi};

use super::guard::Reach;
use super::session::Session;
use super::shape::{Shape, matching, qualified};
use super::table::Table;

const SIGNAL_COLUMNS: [&str; 3] = ["work", "message", "recurrences"];

#[derive(Debug)]
pub struct Signals {
    /// The key's columns, as the table spells them.
    pub key: Vec<String>,
    column: String,
    /// The query, in a form that can stand in brackets.
    query: String,
    /// What the query calls the key's columns.
    returned_key: Vec<String>,
    /// The expressions for `work`, `message` and `recurrences`.
    signals: Vec<String>,
    /// Which of those the query returns.
    pub is_returned: PerSignal<bool>,
    /// `recurrences` is a table's own column, and not worked out.
    pub is_count_stored: bool,
    /// The columns that it returns to no purpose, which may be misspelt.
    pub unused: Vec<String>,
}

impl Signals {
    /// Adds to `reach` what reading the signals and writing a label can touch.
    pub fn prepare(session: &Session, outcome: &Outcome, period: Period, reach: &mut Reach) -> anyhow::Result<Self> {
        let table = Table::read(&session.connection, &outcome.table)?;
        let key = outcome.key.iter().map(|column| table.column(column)).collect::<anyhow::Result<Vec<_>>>()?;
        let column = table.column(&outcome.column)?;
        let update = format!("UPDATE main.{} SET {} = ''", quote(&table.name), quote(&column));
        reach.add(session.guard.enforce(|| sql::prepare(&session.connection, &update, period)).context("[outcome]")?.1);

        let ((query, returned), reads) =
            session.guard.enforce(|| subquery(session, &outcome.signals, period)).context("`signals`")?;
        reach.add(reads);
        let find = |name: &str| returned.iter().find(|column| column.eq_ignore_ascii_case(name)).cloned();
        let wanted = if key.len() == 1 { vec!["key".to_owned()] } else { key.clone() };
        let found = wanted.iter().map(|name| {
            let cause =
                || format!("`signals` returns no column `{name}` (it has: {}); add `AS {name}`", returned.join(", "));
            find(name).with_context(cause)
        });
        let returned_key = found.collect::<anyhow::Result<Vec<_>>>()?;
        let signals = SIGNAL_COLUMNS.map(find);
        let used = |column: &&String| signals.iter().flatten().chain(&returned_key).any(|name| name == *column);
        let unused: Vec<String> = returned.iter().filter(|column| !used(column)).cloned().collect();
        ensure!(
            unused.is_empty() || signals.iter().any(Option::is_some),
            "`signals` returns {} but none of `work`, `message` and `recurrences`; name them with AS",
            unused.join(", ")
        );
        let is_returned = signals.each_ref().map(Option::is_some);
        let is_stored =
            |name: &String| is_a_tables_column(session, &format!("SELECT {} FROM (\n{query}\n)", quote(name)));
        let is_count_stored = signals[2].as_ref().is_some_and(is_stored);
        let signals = signals.map(|name| name.map_or("NULL".into(), |name| format!("s.{}", quote(&name)))).into();
        Ok(Self { key, column, query, returned_key, signals, is_returned, is_count_stored, unused })
    }

    pub fn check_key_is_unique(&self, session: &Session, shape: &Shape) -> anyhow::Result<()> {
        if self.key == shape.locator {
            return Ok(());
        }
        let columns = qualified("t", &self.key);
        let query = format!(
            "SELECT count(*), {0} FROM {1} t WHERE {2} IS NOT NULL GROUP BY {0} HAVING count(*) > 1 LIMIT 1",
            columns.join(", "),
            shape.sql_name(),
            columns.join(" IS NOT NULL AND ")
        );
        let repeated = |row: &rusqlite::Row<'_>| Ok((row.get::<_, u64>(0)?, Value::of_row(row, 1..columns.len() + 1)));
        let Some((rows, values)) =
            session.connection.query_row(&query, [], repeated).optional().map_err(sql::explain)?
        else {
            return Ok(());
        };
        let values: Vec<String> = values.iter().map(|value| value.shown().to_string()).collect();
        bail!(
            "the key {}.{} is not unique: {rows} rows have {}; set `key` to the column or columns that tell rows apart",
            shape.table,
            self.key.join(", "),
            values.join(", ")
        )
    }

    /// Returns the key of the row in the table, its label so far, the job's key as the query gave it and as the table has
    /// it, and the signals.
    /// `sorted` brings the signals of each row together.
    pub fn select(&self, shape: &Shape, sorted: bool) -> String {
        let given = qualified("s", &self.returned_key);
        // The `+` lets the table's column decide how keys compare, and so lets its index be used.
        let same: Vec<String> =
            qualified("t", &self.key).iter().zip(&given).map(|(t, s)| format!("{t} = +{s}")).collect();
        let binary = given.iter().map(|column| format!("{column} COLLATE BINARY"));
        let order: Vec<String> = qualified("t", &shape.locator).into_iter().chain(binary).collect();
        format!(
            "SELECT {} FROM (\n{}\n) s LEFT JOIN {} t ON {} {}",
            [
                shape.key("t"),
                vec![format!("t.{}", quote(&self.column))],
                given,
                qualified("t", &self.key),
                self.signals.clone()
            ]
            .concat()
            .join(", "),
            self.query,
            shape.sql_name(),
            same.join(" AND "),
            if sorted { format!("ORDER BY {}", order.join(", ")) } else { String::new() }
        )
    }

    /// Returns the job's key of each row whose label rests on evidence.
    pub fn select_labelled(&self, shape: &Shape) -> String {
        format!(
            "SELECT {} FROM {} t WHERE t.{} COLLATE BINARY IN ('helped', 'hurt', 'mixed')",
            qualified("t", &self.key).join(", "),
            shape.sql_name(),
            quote(&self.column)
        )
    }

    /// Takes the label, the label so far and the row's key. It leaves a row that has changed since it was read.
    pub fn update(&self, shape: &Shape) -> String {
        let column = quote(&self.column);
        let same_row = matching(&shape.key("t"), 3);
        format!(
            "UPDATE {} AS t SET {column} = ?1 WHERE {same_row} AND t.{column} IS ?2 COLLATE BINARY",
            shape.sql_name()
        )
    }
}

/// The query without the semicolon that may end it, and its columns.
fn subquery(session: &Session, text: &str, period: Period) -> anyhow::Result<(String, Vec<String>)> {
    let statement = sql::prepare(&session.connection, text, period)?;
    let fits = |query: &&str| session.connection.prepare(&format!("SELECT * FROM (\n{query}\n)")).is_ok();
    let shorter = text.rmatch_indices(';').map(|(at, _)| &text[..at]);
    let query = std::iter::once(text).chain(shorter).find(fits).context("it must be a SELECT")?;
    Ok((query.to_owned(), sql::columns(&statement)))
}

/// Whether the query's first column is a table's, through any views and subqueries.
fn is_a_tables_column(session: &Session, query: &str) -> bool {
    let Ok(query) = CString::new(query) else { return false };
    let mut statement = ptr::null_mut();
    #[allow(unsafe_code)]
    // SAFETY: the handle is open and the text ends in NUL. A statement that fails to compile is null, which both of the
    // later calls accept. It is never run.
    unsafe {
        ffi::sqlite3_prepare_v2(session.connection.handle(), query.as_ptr(), -1, &raw mut statement, ptr::null_mut());
        let has_origin = !ffi::sqlite3_column_origin_name(statement, 0).is_null();
        ffi::sqlite3_finalize(statement);
        has_origin
    }
}
