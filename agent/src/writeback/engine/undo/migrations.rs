//! What migrations have made of a table since it was written.

use crate::writeback::engine::session::Session;
use crate::writeback::engine::shape::Shape;
use crate::writeback::engine::table::Table;

/// The name that each marked column has now. New columns come last, so the first unknown ones are taken to be the
/// missing ones renamed. A wrong guess only leaves rows alone.
pub fn names_now(recorded: &Shape, table: &Table) -> Vec<Option<String>> {
    let marked = || recorded.others.iter().map(|other| &other.name);
    let is_known = |name: &String| marked().chain(&recorded.locator).any(|known| known.eq_ignore_ascii_case(name));
    let mut unknown: Vec<&String> =
        table.plain_columns().map(|column| &column.name).filter(|name| !is_known(name)).collect();
    if unknown.len() < marked().filter(|name| table.find(name).is_none()).count() {
        unknown.clear();
    }
    let mut unknown = unknown.into_iter();
    marked().map(|name| if table.find(name).is_some() { Some(name) } else { unknown.next() }.cloned()).collect()
}

/// Fails, naming it, if the table or a column that the undo needs has gone.
pub fn still_there(session: &Session, shape: &Shape) -> anyhow::Result<Table> {
    const REMEDY: &str = "if a migration renamed it, give it its old name for the undo";
    let table =
        Table::read(&session.connection, &shape.table).map_err(|cause| anyhow::anyhow!("{cause:#}; {REMEDY}"))?;
    let needs = [(&shape.columns, "which the change wrote"), (&shape.witness, "by which the undo finds its rows")];
    for (columns, purpose) in needs {
        if let Some(lost) = columns.iter().find(|column| table.column(column).is_err()) {
            let present: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
            anyhow::bail!(
                "it no longer has the column {}.{lost}, {purpose} (it has: {}); {REMEDY}",
                shape.table,
                present.join(", ")
            );
        }
    }
    let located = session.connection.prepare(&shape.select(&["1".into()])).is_ok();
    anyhow::ensure!(
        located,
        "it no longer has {}.{}, by which the undo finds its rows; {REMEDY}",
        shape.table,
        shape.locator.join(", ")
    );
    Ok(table)
}
