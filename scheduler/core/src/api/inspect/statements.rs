//! Trying a job's SQL without its stores.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use lantern_base::config::Invalid;
use lantern_base::names::Target;
use lantern_jobs::period::Period;
use lantern_jobs::rows::Table;
use lantern_jobs::stores::files::Files;
use lantern_jobs::stores::{Contents, Format};
use lantern_jobs::{sql, stores};
use lantern_proto::v1;

/// SQLite's errors that come of the empty tables, which have no indexes, are never virtual, and leave out its own.
const GAPS: [&str; 4] = ["is not a function", "no such index", "sqlite_sequence", "sqlite_stat"];

/// Prepares each statement against empty tables that have the stores' columns, and the job's `[tables]`. One of
/// those whose file is yet to come has whatever columns are asked of it.
pub fn prepare(
    schemas: &[(Target, v1::Columns)],
    extensions: &[sql::Extension],
    files: Vec<(String, Option<PathBuf>)>,
    statements: &[(String, String)],
) -> anyhow::Result<Vec<Invalid>> {
    let folder = tempfile::tempdir()?;
    let mut empty = Vec::new();
    for (index, (target, store)) in schemas.iter().enumerate() {
        let contents = without_rows(store, &folder.path().join(index.to_string()))?;
        empty.push(stores::Store { target: target.clone(), contents, zone: jiff::tz::TimeZone::UTC });
    }
    let nothing = folder.path().join("nothing");
    std::fs::write(&nothing, "")?;
    let read_by: Vec<String> = statements.iter().map(|(_, text)| text.clone()).collect();
    let table = |(name, path): (String, Option<PathBuf>)| Table {
        name,
        path: path.unwrap_or_else(|| nothing.clone()),
        read_by: read_by.clone(),
    };
    let tables: Vec<Table> = files.into_iter().map(table).collect();
    let database = match stores::open_with_tables(&empty, &tables, extensions, &lantern_base::stop::Stop::never()) {
        Err(cause) if !tables.is_empty() => return Ok(vec![Invalid::new("tables", format!("{cause:#}"))]),
        opened => opened?,
    };
    let period = Period { since: jiff::Timestamp::UNIX_EPOCH, until: jiff::Timestamp::UNIX_EPOCH };
    let faults = statements.iter().filter_map(|(key, text)| {
        let cause = match sql::prepare(&database, text, period) {
            Ok(statement) if statement.readonly() => return None,
            Ok(_) => "it can only read; write a SELECT".to_owned(),
            Err(cause) => cause.to_string(),
        };
        let is_real = !GAPS.iter().any(|gap| cause.contains(gap));
        is_real.then(|| Invalid::new(key, format!("{key}: {cause}")))
    });
    Ok(faults.collect())
}

/// A database is made at `path`.
fn without_rows(store: &v1::Columns, path: &Path) -> anyhow::Result<Arc<dyn Contents>> {
    if let [v1::Table { format: Some(number), .. }] = &store.tables[..]
        && let Some(format) = Format::with_number(*number)
    {
        return Ok(Arc::new(Files::empty(format)));
    }
    let database = rusqlite::Connection::open(path)?;
    database.execute_batch("PRAGMA synchronous = OFF; PRAGMA user_version = 1")?;
    for v1::Table { name, columns, .. } in &store.tables {
        let columns: Vec<String> = columns.iter().map(|column| sql::quote(column)).collect();
        database.execute(&format!("CREATE TABLE {} ({})", sql::quote(name), columns.join(", ")), [])?;
    }
    // Listed and not created, so that they are first read as a snapshot's are, under the guards.
    database.pragma_update(None, "writable_schema", true)?;
    for v1::Definition { name, is_view, sql } in &store.definitions {
        let kind = if *is_view { "view" } else { "table" };
        database.execute("INSERT INTO sqlite_schema VALUES (?1, ?2, ?2, 0, ?3)", (kind, name, sql))?;
    }
    stores::sqlite::in_file(path)
}
