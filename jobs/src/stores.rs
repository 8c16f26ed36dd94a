//! Opening a job's snapshots as one connection on which SQL can only read.

use anyhow::Context;
use jiff::tz::TimeZone;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::{Connection, OpenFlags};

use crate::names::Target;
use crate::sql;
use crate::stop::Stop;

/// A snapshot is untrusted, and its views could otherwise build values of a gigabyte.
const LARGEST_VALUE_BYTES: i32 = 32 << 20;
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
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, LARGEST_VALUE_BYTES)?;
    // This also stops VACUUM INTO, which attaches the file that it writes.
    connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    connection.authorizer(Some(only_reading))?;
    sql::interrupt_on(&mut connection, stop)?;
    Ok(connection)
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
