//! Finding out, after a crash or an error at the commit, whether a transaction reached the store.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::each_entry;
use super::locate::{Fate, Locator};
use crate::writeback::engine::session::{Session, explain_failure};
use crate::writeback::engine::target::Target;
use crate::writeback::engine::watch::Watch;

/// SQLite's words for `SQLITE_FULL` and `SQLITE_IOERR`.
const DISK_FAULTS: [&str; 2] = ["database or disk is full", "disk I/O error"];

/// What the store shows of a transaction that was not seen to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Commit {
    Made,
    NotMade,
    /// Some rows hold the old values and some the new, or none holds either.
    Unclear,
    /// The disk is full or failing, so it cannot be told yet.
    Postponed,
}

/// Whether the transaction that a record was written for reached the store. No crash changes the answer afterwards.
pub fn was_committed(target: &Target, record: &Path, watch: &Watch) -> anyhow::Result<Commit> {
    let look = || {
        // Only a connection that may write can roll back what a killed writer left in a journal.
        let session = Session::open(target, watch)?;
        make_final(&session)?;
        if session.sync_folder().is_err() {
            return Ok(Commit::Postponed);
        }
        session.execute("BEGIN")?;
        read_rows(&session, record)
    };
    match look() {
        Err(error) if DISK_FAULTS.iter().any(|words| error.root_cause().to_string().contains(words)) => {
            Ok(Commit::Postponed)
        }
        looked => looked.map_err(|error| explain_failure(error, target, watch)),
    }
}

/// A commit can lie in the write-ahead log without having been synced. Then a power cut takes away one that shows, and
/// a crash brings back one that failed. One more commit, which changes nothing, syncs the first and overwrites the second.
fn make_final(session: &Session) -> anyhow::Result<()> {
    // A writer that has outlived its agent holds this lock until it has committed or given up.
    session.execute("BEGIN IMMEDIATE")?;
    let mode: String = session.connection.query_row("PRAGMA main.journal_mode", [], |row| row.get(0))?;
    if mode != "wal" {
        return session.execute("ROLLBACK");
    }
    session.execute(&format!("PRAGMA main.user_version = {}; COMMIT", session.version("user_version")?))
}

fn read_rows(session: &Session, record: &Path) -> anyhow::Result<Commit> {
    let mut locator = Locator::new(session, record)?;
    let mut some_new = false;
    let mut some_old = false;
    each_entry(record, &mut |mut entry| {
        let fate = locator.find(&mut entry)?;
        some_new |= fate == Fate::HoldsNew && entry.is_a_change();
        some_old |= fate == Fate::HoldsOld;
        Ok(())
    })?;
    Ok(match (some_new, some_old) {
        (true, false) => Commit::Made,
        (false, true) => Commit::NotMade,
        _ => Commit::Unclear,
    })
}
