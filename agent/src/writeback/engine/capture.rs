//! Temporary triggers that do what the authorizer cannot: stop the deletes of `OR REPLACE`, skip updates
//! that change nothing, and remember what each row held first.

use lantern_jobs::sql::{explain, quote};
use lantern_jobs::writeback::value::Value;

use super::guard::OWN_PREFIX;
use super::record::{Entry, Writer};
use super::session::Session;
use super::shape::{Shape, qualified};
use super::survey::Written;

/// `by_trigger` says that the application's triggers will write too.
pub fn forbid_deletes(session: &Session, tables: &[Written], by_trigger: bool) -> anyhow::Result<()> {
    // `OR REPLACE` fires delete triggers only when triggers may recurse. But then an application's trigger
    // that updates its own table never ends, so recursion stays off where there is nothing to replace.
    let recursive = !by_trigger || tables.iter().any(|table| table.may_conflict);
    session.execute(&format!("PRAGMA recursive_triggers = {recursive}"))?;
    for (number, Written { shape, .. }) in tables.iter().enumerate() {
        let columns: Vec<String> = shape.columns.iter().map(|column| format!("{}.{column}", shape.table)).collect();
        let refusal = format!(
            "refused: updating {} would delete a row of {}, as REPLACE does when a value has to be unique",
            columns.join(", "),
            shape.table
        );
        session.execute(&format!(
            "CREATE TEMP TRIGGER {OWN_PREFIX}keep_{number} BEFORE DELETE ON {} BEGIN SELECT RAISE(ABORT, '{}'); END",
            shape.sql_name(),
            refusal.replace('\'', "''")
        ))?;
    }
    Ok(())
}

fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{prefix}{index}")).collect()
}

/// Starts to watch a table, which the undo record knows by `number`.
pub fn watch(session: &Session, number: usize, Written { shape, updated, .. }: &Written) -> anyhow::Result<()> {
    let keys = numbered("k", shape.locator.len()).join(", ");
    // A column's own collation might call 'a' and 'A' the same, and any comparison says so of 1 and 1.0.
    let same = updated.iter().map(|column| quote(column)).map(|column| {
        format!("old.{column} IS new.{column} COLLATE BINARY AND typeof(old.{column}) = typeof(new.{column})")
    });
    session.execute(&format!(
        "CREATE TEMP TABLE {OWN_PREFIX}first_{number} ({keys}, {values}, PRIMARY KEY ({keys})) WITHOUT ROWID;
         CREATE TEMP TRIGGER {OWN_PREFIX}watch_{number} BEFORE UPDATE ON {table} BEGIN
             SELECT RAISE(IGNORE) WHERE {same};
             INSERT INTO {OWN_PREFIX}first_{number} VALUES ({old}) ON CONFLICT DO NOTHING;
         END",
        values = numbered("v", shape.columns.len()).join(", "),
        table = shape.sql_name(),
        same = same.collect::<Vec<_>>().join(" AND "),
        old = [qualified("old", &shape.locator), qualified("old", &shape.columns)].concat().join(", "),
    ))
}

/// Records each row of a watched table that no longer holds what it held first.
pub fn collect(session: &Session, number: usize, shape: &Shape, record: &mut Writer) -> anyhow::Result<()> {
    let (keys, width) = (shape.key_length(), shape.columns.len());
    let locator = qualified("t", &shape.locator);
    let same_row: Vec<String> = locator.iter().enumerate().map(|(at, column)| format!("{column} = +f.k{at}")).collect();
    let query = format!(
        "SELECT {} FROM temp.{OWN_PREFIX}first_{number} f CROSS JOIN {} t ON {}",
        [shape.key("t"), numbered("f.v", width), qualified("t", &shape.columns)].concat().join(", "),
        shape.sql_name(),
        same_row.join(" AND ")
    );
    let mut statement = session.connection.prepare(&query).map_err(explain)?;
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().map_err(explain)? {
        let (old, new) = (Value::of_row(row, keys..keys + width), Value::of_row(row, keys + width..keys + 2 * width));
        if old != new {
            record.add(&Entry { table: number, key: Value::of_row(row, 0..keys), old, new })?;
        }
    }
    Ok(())
}
