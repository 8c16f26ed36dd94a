//! Opening a live SQLite store for reading, and fixing one committed state of it.

use std::ops::DerefMut;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use lantern_base::stop::Stop;
use rusqlite::{Connection, ErrorCode, ffi};

use super::spool::Spool;
use super::sqlite_file::{Shape, TRUNCATED};
use super::wal::{Lookup, Overlay, WalState};
use super::{Source, access};

const LOCK_WAIT: Duration = Duration::from_secs(60);
/// A busy rollback-journal writer leaves only short gaps, which SQLite's own back-off would miss.
const LOCK_POLL: Duration = Duration::from_millis(1);
const INDEX_TRIES: u32 = 20;

/// Opens a live database so that nothing can change it.
pub fn open_read_only(path: &Path) -> anyhow::Result<impl DerefMut<Target = Connection> + use<>> {
    let open = || {
        let connection = access::connect(path)?;
        begin(&connection, Duration::from_secs(5), &Stop::never())?;
        connection.execute_batch("ROLLBACK")?;
        connection.busy_timeout(Duration::from_secs(5))?;
        anyhow::Ok(connection)
    };
    open().map(Box::new).with_context(|| format!("cannot open the store {}", path.display()))
}

/// Starts a read transaction, which stays open.
pub(super) fn begin(connection: &Connection, wait: Duration, stop: &Stop) -> anyhow::Result<Shape> {
    connection.busy_timeout(Duration::ZERO)?;
    let attempt = || {
        connection.execute_batch("BEGIN")?;
        connection.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
        let number = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u64>(0));
        let mode: String = connection.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
        rusqlite::Result::Ok(Shape {
            page_bytes: number("page_size")?,
            pages: number("page_count")?,
            wal: mode == "wal",
        })
    };
    let started = Instant::now();
    loop {
        let error: rusqlite::Error = match attempt() {
            Ok(shape) => return Ok(shape),
            Err(error) => error,
        };
        if !connection.is_autocommit() {
            connection.execute_batch("ROLLBACK")?;
        }
        if !matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed)) {
            return Err(explain(error));
        }
        if started.elapsed() > wait {
            bail!("another program has kept it locked for {} s; try again when that has finished", wait.as_secs());
        }
        stop.sleep(LOCK_POLL)?;
    }
}

fn explain(error: rusqlite::Error) -> anyhow::Error {
    let remedy = match error.sqlite_error().map(|cause| (cause.code, cause.extended_code.get())) {
        Some((_, ffi::SQLITE_READONLY_ROLLBACK)) => {
            return anyhow!(
                "a writer crashed in a transaction, and rolling its -journal back would change the store; \
                 start its program, or read it once with sqlite3 as its owner"
            );
        }
        Some((ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase, _)) => {
            "the file is truncated or damaged; restore it from a backup"
        }
        Some((ErrorCode::DiskFull, _) | (_, ffi::SQLITE_IOERR_SHMSIZE | ffi::SQLITE_IOERR_SHMOPEN)) => {
            "its disk is full, and SQLite needs room for the -shm file; free some space"
        }
        Some((ErrorCode::CannotOpen | ErrorCode::ReadOnly, _)) => {
            "SQLite cannot use its -wal and -shm files; run the agent as the store's owner, able to write in its folder"
        }
        _ => return lantern_jobs::sql::explain(error),
    };
    anyhow!("{remedy} (SQLite says: {})", lantern_jobs::sql::explain(error))
}

/// One committed state, no older than this call.
pub(super) fn capture(path: &Path, spool: &Path, stop: &Stop) -> anyhow::Result<Box<dyn Source>> {
    let connection = access::connect(path)?;
    for _ in 0..INDEX_TRIES {
        let shape = begin(&connection, LOCK_WAIT, stop)?;
        if !shape.wal {
            // The lock blocks writers. So copy without it, then take it only to mend the copy.
            connection.execute_batch("ROLLBACK")?;
            let mut copy = Spool::new(spool)?;
            copy.match_file(&connection, shape.page_bytes * shape.pages, stop)?;
            let shape = begin(&connection, LOCK_WAIT, stop)?;
            if !shape.wal {
                anyhow::ensure!(copy.match_file(&connection, shape.page_bytes * shape.pages, stop)?, TRUNCATED);
                return Ok(Box::new(copy));
            }
        } else {
            match Overlay::find(&connection, &shape, stop)? {
                Lookup::Found(overlay) => return Ok(Box::new(WalState::new(connection, overlay)?)),
                Lookup::Unusable => break,
                Lookup::Unsettled => {}
            }
        }
        connection.execute_batch("ROLLBACK")?;
    }
    if connection.is_autocommit() {
        begin(&connection, LOCK_WAIT, stop)?;
    }
    Ok(Box::new(Spool::back_up(&connection, spool, stop)?))
}
