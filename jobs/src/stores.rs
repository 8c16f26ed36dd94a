//! Opening a job's snapshots as one connection on which SQL can only read.

mod interrupter;
mod quadratic;
mod spill;

use std::cell::Cell;

use anyhow::Context;
use jiff::tz::TimeZone;
use lantern_base::names::Target;
use lantern_base::stop::Stop;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::{Connection, OpenFlags};

use crate::sql;
use interrupter::Interrupter;

/// A snapshot is untrusted, and its views could otherwise build values of a gigabyte.
const LARGEST_VALUE_BYTES: i32 = 32 << 20;
/// For all of SQLite in this process. Each value has a limit, but a view could hold thousands at once.
const HEAP_BYTES: u64 = 512 << 20;
/// How many of SQLite's steps pass between two looks at the temporary files.
const STEPS: i32 = 1000;
/// The pragmas that only describe, and those that full-text tables use to read.
const READING_PRAGMAS: [&str; 14] = [
    "table_info",
    "table_xinfo",
    "table_list",
    "index_list",
    "index_info",
    "index_xinfo",
    "foreign_key_list",
    "foreign_key_check",
    "integrity_check",
    "quick_check",
    "database_list",
    "data_version",
    "page_count",
    "freelist_count",
];
/// These read only when they are given no value.
const SETTINGS: [&str; 5] = ["page_size", "user_version", "schema_version", "application_id", "encoding"];

thread_local! {
    /// Why a limit interrupted this thread's statement. SQLite itself only says "interrupted".
    static OVERRUN: Cell<Option<String>> = const { Cell::new(None) };
}

#[derive(Debug, Clone)]
pub struct Store {
    pub target: Target,
    /// An SQLite URI that opens it read-only.
    pub uri: String,
    pub zone: TimeZone,
}

/// The first store is `main`. Each is also there by its name, or as `AGENT_NAME` where an earlier
/// store, or SQLite itself, has taken that name.
pub fn open(stores: &[Store], stop: &Stop) -> anyhow::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let first = stores.first().map_or(":memory:", |store| &store.uri);
    let mut connection =
        Connection::open_with_flags(first, flags).map_err(sql::explain).context("cannot open the snapshot")?;
    // Before any schema is read, since that is the agent's too.
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, LARGEST_VALUE_BYTES)?;
    connection.pragma_update(None, "hard_heap_limit", HEAP_BYTES)?;
    let interrupter = Interrupter::start(&connection, stop)?;
    let mut zones: Vec<(String, TimeZone)> = Vec::new();
    for (index, Store { target, uri, zone }) in stores.iter().enumerate() {
        let taken = zones
            .iter()
            .map(|(name, _)| name.as_str())
            .chain(["main", "temp"])
            .any(|name| name.eq_ignore_ascii_case(&target.name));
        let name = if taken { format!("{}_{}", target.agent, target.name) } else { target.name.clone() };
        if index > 0 || !taken {
            let attached = connection.execute("ATTACH ?1 AS ?2", [uri, &name]);
            attached.map_err(sql::explain).with_context(|| format!("cannot open the snapshot of {target}"))?;
        }
        zones.push((name, zone.clone()));
    }
    if zones.is_empty() {
        zones.push(("main".into(), TimeZone::UTC));
    }
    sql::add_instant(&connection, &zones)?;
    connection.execute_batch("PRAGMA query_only = ON; PRAGMA cell_size_check = ON")?;
    bound_work(&mut connection, stop, interrupter).map_err(sql::explain).context("cannot open the snapshot")?;
    // This also stops VACUUM INTO, which attaches the file that it writes.
    connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    connection.authorizer(Some(only_reading))?;
    Ok(connection)
}

/// The words for a statement that one of these limits ended.
pub(crate) fn overrun(error: &rusqlite::Error) -> Option<String> {
    match error.sqlite_error_code()? {
        rusqlite::ErrorCode::OperationInterrupted => OVERRUN.take(),
        rusqlite::ErrorCode::OutOfMemory => {
            Some(format!("it needs over {} MiB of memory; select less, and check the store's views", HEAP_BYTES >> 20))
        }
        _ => None,
    }
}

fn bound_work(connection: &mut Connection, stop: &Stop, interrupter: Interrupter) -> rusqlite::Result<()> {
    // By file, since the first store is there twice.
    let mut schemas = std::collections::BTreeMap::<String, String>::new();
    connection.pragma_query(None, "database_list", |row| {
        schemas.entry(row.get(2)?).or_insert(row.get(1)?);
        Ok(())
    })?;
    let schemas: Vec<String> = schemas.into_values().collect();
    quadratic::guard(connection, &schemas, stop)?;
    let mut store_bytes = 0;
    for schema in &schemas {
        let ask = |pragma| {
            connection.query_row(&format!("PRAGMA {}.{pragma}", sql::quote(schema)), [], |row| row.get::<_, u64>(0))
        };
        store_bytes += ask("page_count")? * ask("page_size")?;
    }
    let mut allowance = spill::Allowance::for_stores_of(store_bytes);
    OVERRUN.set(None);
    let must_end = move || {
        // The handler owns it, so that it lasts as long as the connection.
        let _ = &interrupter;
        allowance.exceeded().map(|why| OVERRUN.set(Some(why))).is_some()
    };
    connection.progress_handler(STEPS, Some(must_end))
}

fn only_reading(context: AuthContext<'_>) -> Authorization {
    let allowed = match context.action {
        AuthAction::Select | AuthAction::Read { .. } | AuthAction::Recursive | AuthAction::Function { .. } => true,
        AuthAction::Pragma { pragma_name, pragma_value } => {
            let name = pragma_name.to_lowercase();
            READING_PRAGMAS.contains(&name.as_str()) || (pragma_value.is_none() && SETTINGS.contains(&name.as_str()))
        }
        // Virtual tables prepare their writes as soon as they are opened. The connection is read-only,
        // so none of these can run.
        AuthAction::Insert { .. } | AuthAction::Update { .. } | AuthAction::Delete { .. } => true,
        _ => false,
    };
    if allowed { Authorization::Allow } else { Authorization::Deny }
}
