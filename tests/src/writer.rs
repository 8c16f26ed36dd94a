//! An application that never stops writing to its SQLite store.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior};

use crate::{PATIENCE, wait_for};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS accounts (id INTEGER PRIMARY KEY, balance INTEGER NOT NULL, padding BLOB);
    CREATE TABLE IF NOT EXISTS transfers (id INTEGER PRIMARY KEY, amount INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS tally (transfers INTEGER NOT NULL);
    INSERT INTO tally SELECT 0 WHERE NOT EXISTS (SELECT * FROM tally);
    WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 1000)
    INSERT OR IGNORE INTO accounts SELECT id, 0, randomblob(1000) FROM ids;";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JournalMode {
    Wal,
    Rollback,
}

/// Moves money between `accounts` that lie on different pages, and notes each move in `transfers`.
///
/// It writes from this process, so a test must not open the store's file except through SQLite
/// meanwhile: closing any other descriptor of it would drop the writer's locks.
pub struct BusyWriter {
    stopping: Arc<AtomicBool>,
    commits: Arc<AtomicU64>,
    thread: Option<JoinHandle<rusqlite::Result<()>>>,
}

impl BusyWriter {
    /// Returns a row from any copy that is not one committed state.
    pub const TORN: &str = "SELECT 'torn' AS state WHERE (SELECT sum(balance) FROM accounts) != 0 \
        OR (SELECT count(*) FROM transfers) != (SELECT transfers FROM tally)";

    /// Creates the store or adds its tables to it, and returns after the first commit.
    pub fn start(path: &Path, mode: JournalMode) -> Self {
        let mut store = Connection::open(path).expect("the writer's store");
        let mode = if mode == JournalMode::Wal { "wal" } else { "delete" };
        store.busy_timeout(PATIENCE).expect("a busy timeout");
        let set_up = format!("PRAGMA journal_mode = {mode}; PRAGMA synchronous = off; {SCHEMA}");
        store.execute_batch(&set_up).expect("the writer's tables");
        let stopping = Arc::<AtomicBool>::default();
        let commits = Arc::<AtomicU64>::default();
        let stop = stopping.clone();
        let count = commits.clone();
        let thread = std::thread::spawn(move || {
            while !stop.load(Ordering::Relaxed) {
                transfer(&mut store)?;
                count.fetch_add(1, Ordering::Relaxed);
                // Leaves the processor, and in rollback mode the lock, to others for a moment.
                std::thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        });
        let writer = Self { stopping, commits, thread: Some(thread) };
        wait_for("the writer's first commit", || writer.commits() > 0);
        writer
    }

    pub fn commits(&self) -> u64 {
        self.commits.load(Ordering::Relaxed)
    }

    /// Returns how many commits it made. Fails the test if any write failed.
    #[track_caller]
    pub fn stop(mut self) -> u64 {
        self.join().expect("every write to succeed");
        self.commits()
    }

    fn join(&mut self) -> rusqlite::Result<()> {
        self.stopping.store(true, Ordering::Relaxed);
        self.thread.take().map_or(Ok(()), |thread| thread.join().expect("the writer's thread"))
    }
}

impl Drop for BusyWriter {
    fn drop(&mut self) {
        let _ = self.join();
    }
}

fn transfer(store: &mut Connection) -> rusqlite::Result<()> {
    let amount = fastrand::i64(1..1000);
    let transaction = store.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for change in [amount, -amount] {
        transaction
            .execute("UPDATE accounts SET balance = balance + ? WHERE id = ?", [change, fastrand::i64(1..=1000)])?;
    }
    transaction.execute("INSERT INTO transfers (amount) VALUES (?)", [amount])?;
    transaction.execute("UPDATE tally SET transfers = transfers + 1", [])?;
    transaction.commit()
}
