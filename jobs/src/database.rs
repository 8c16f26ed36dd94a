//! Opening lantern's own SQLite files: durable, versioned, and never replaced when damaged.

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use rusqlite::{Connection, OpenFlags, TransactionBehavior};

/// Makes a new file at the newest version. `migrations[n]` takes version `n` to `n + 1`.
pub fn create(path: &Path, migrations: &[&str]) -> anyhow::Result<Connection> {
    let made = std::fs::File::options().write(true).create_new(true).mode(crate::durable::PRIVATE).open(path);
    made.with_context(|| format!("cannot create {}", path.display()))?;
    let mut connection = connect(path)?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    migrate(&mut connection, migrations)?;
    Ok(connection)
}

/// Opens an existing file and brings it to the newest version.
pub fn open(path: &Path, migrations: &[&str]) -> anyhow::Result<Connection> {
    let open = || {
        // SQLite would take an empty file for a new database, and delete the WAL beside it.
        ensure!(std::fs::metadata(path)?.len() > 0, "the file is empty");
        let mut connection = connect(path)?;
        ensure!(version(&connection)? > 0, "it is not one of lantern's databases");
        migrate(&mut connection, migrations)?;
        Ok(connection)
    };
    open().with_context(|| format!("cannot open {}, which was left as it is", path.display()))
}

fn connect(path: &Path) -> anyhow::Result<Connection> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::from_secs(5))?;
    connection.pragma_update(None, "synchronous", "FULL").map_err(crate::sql::explain)?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}

fn version(connection: &Connection) -> anyhow::Result<usize> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(crate::sql::explain)
}

fn migrate(connection: &mut Connection, migrations: &[&str]) -> anyhow::Result<()> {
    if version(connection)? == migrations.len() {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let found = version(&transaction)?;
    let pending = migrations.get(found..).with_context(|| {
        format!("its format is version {found}, and this lantern knows up to {}; upgrade lantern", migrations.len())
    })?;
    pending.iter().try_for_each(|step| transaction.execute_batch(step))?;
    transaction.pragma_update(None, "user_version", migrations.len())?;
    Ok(transaction.commit()?)
}
