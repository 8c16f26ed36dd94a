//! Temporary triggers that skip updates that change nothing, and remember what each row held first.

use lantern_jobs::kinds::writeback::value::Value;
use lantern_jobs::sql::{explain, quote};

use super::guard::OWN_PREFIX;
use super::identity::marks;
use super::record::Entry;
use super::session::Session;
use super::shape::{Shape, qualified};
use super::survey::Written;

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

/// Visits each row of a watched table that no longer holds what it held first, and ends the watch.
pub fn collect(
    session: &Session,
    number: usize,
    shape: &Shape,
    mut visit: impl FnMut(&Entry) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    session.execute(&format!("DROP TRIGGER temp.{OWN_PREFIX}watch_{number}"))?;
    let old_start = shape.key_length();
    let new_start = old_start + shape.columns.len();
    let marks_start = new_start + shape.columns.len();
    let selected = [
        shape.key("t"),
        numbered("f.v", shape.columns.len()),
        qualified("t", &shape.columns),
        shape.other_columns("t"),
    ];
    let locator = qualified("t", &shape.locator);
    let same_row: Vec<String> = locator.iter().enumerate().map(|(at, column)| format!("{column} = +f.k{at}")).collect();
    let query = format!(
        "SELECT {} FROM temp.{OWN_PREFIX}first_{number} f CROSS JOIN {} t ON {}",
        selected.concat().join(", "),
        shape.sql_name(),
        same_row.join(" AND ")
    );
    let mut statement = session.connection.prepare(&query).map_err(explain)?;
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().map_err(explain)? {
        let old = Value::of_row(row, old_start..new_start);
        let new = Value::of_row(row, new_start..marks_start);
        // A row whose changes cancelled out is recorded too, since undoing the others will move it.
        if old != new || !shape.shared.is_empty() {
            let marks = marks::of_row(row, marks_start..marks_start + shape.others.len());
            visit(&Entry { table: number, key: Value::of_row(row, 0..old_start), old, new, marks })?;
        }
    }
    Ok(())
}
