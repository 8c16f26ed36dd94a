//! The record of everything that lantern decided and saw. All of its SQL is in this folder, written
//! once for both engines, and the code above does not know which it has.

mod changes;
mod copy;
mod engine;
mod events;
mod jobs;
mod outbox;
mod peers;
mod postgres;
mod readouts;
mod runs;
mod schema;
mod snapshots;
mod sqlite;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use changes::AgentChange;
pub use engine::Claim;
use engine::{Cell, Engine, Row, cells};
use events::Head;
pub use events::{Event, Verdict};
pub use outbox::Message;
pub use peers::{Invite, Peer};
pub use readouts::{Freeze, Score};
pub use snapshots::KeptSnapshot;

/// How long a leader's lease lasts without being renewed.
pub const LEASE: Duration = Duration::from_secs(4);

/// Not `Debug`, since it can hold a password.
#[derive(Clone, PartialEq, Eq)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres { url: String, password: Option<String> },
}

/// One connection. The first write opens a transaction, which `commit` ends.
pub struct Ledger {
    engine: Box<dyn Engine>,
    /// The lease that fences each write, and when it was last renewed.
    lease: Option<(i64, Instant)>,
    /// The end of the event chain, while a transaction is open.
    head: Option<Head>,
}

impl Ledger {
    /// Makes an empty ledger where there is none.
    pub fn create(location: &Location) -> anyhow::Result<Self> {
        Self::connect(location, true)
    }

    /// Opens an existing ledger, and brings it to the newest format.
    pub fn open(location: &Location) -> anyhow::Result<Self> {
        Self::connect(location, false)
    }

    /// A ledger that is never on disk, for simulations.
    pub fn in_memory() -> anyhow::Result<Self> {
        Ok(Self { engine: Box::new(sqlite::Sqlite::in_memory()?), lease: None, head: None })
    }

    fn connect(location: &Location, create: bool) -> anyhow::Result<Self> {
        let engine: Box<dyn Engine> = match location {
            Location::Sqlite(path) => Box::new(sqlite::Sqlite::connect(path, create)?),
            Location::Postgres { url, password } => {
                Box::new(postgres::Postgres::connect(url, password.as_deref(), create)?)
            }
        };
        Ok(Self { engine, lease: None, head: None })
    }

    /// Tries to become the one coordinator that may write. From then on, a write by this connection
    /// fails once another has taken over.
    pub fn lead(&mut self, holder: &str) -> anyhow::Result<Claim> {
        let asked = Instant::now();
        let claim = self.engine.claim(holder)?;
        self.lease = if let Claim::Won(lease) = claim { Some((lease, asked)) } else { None };
        Ok(claim)
    }

    /// Lets a standby take over at once.
    pub fn resign(&mut self) -> anyhow::Result<()> {
        self.lease.take().map_or(Ok(()), |(lease, _)| self.engine.resign(lease))
    }

    /// Whether another coordinator could take over.
    pub fn is_shared(&self) -> bool {
        self.engine.is_shared()
    }

    pub fn commit(&mut self) -> anyhow::Result<()> {
        if self.is_shared() && self.lease.is_some_and(|(_, renewed)| renewed.elapsed() > LEASE / 4) {
            self.begin()?;
            self.fence()?;
        }
        let Some(head) = self.head.clone() else { return Ok(()) };
        head.save(self)?;
        self.engine.batch("COMMIT").context("cannot write the ledger")?;
        self.head = None;
        // A process that was paused here must not act on what it has just committed.
        let lapsed = self.is_shared() && self.lease.is_some_and(|(_, renewed)| renewed.elapsed() > LEASE);
        ensure!(!lapsed, "this coordinator's lease ran out");
        Ok(())
    }

    pub fn rollback(&mut self) {
        self.head = None;
        // The engine may already have rolled back by itself, as SQLite does on a full disk.
        let _ = self.engine.batch("ROLLBACK");
    }

    /// Returns space and shortens the next start. It must not be called inside a transaction.
    pub fn checkpoint(&mut self) -> anyhow::Result<()> {
        self.engine.checkpoint()
    }

    /// A small fact that is no part of the record.
    pub fn note<T: DeserializeOwned>(&mut self, key: &str) -> anyhow::Result<Option<T>> {
        self.first("SELECT value FROM notes WHERE key = ?1", cells![key], |row| row.json(0))
    }

    /// The notes whose keys start with `prefix`, by the rest of their keys.
    pub fn notes<T: DeserializeOwned>(&mut self, prefix: &str) -> anyhow::Result<Vec<(String, T)>> {
        let select = "SELECT key, value FROM notes WHERE substr(key, 1, length(?1)) = ?1 ORDER BY key";
        self.all(select, cells![prefix], |row| Ok((row.text(0)?[prefix.len()..].to_owned(), row.json(1)?)))
    }

    pub fn set_note(&mut self, key: &str, value: &impl Serialize) -> anyhow::Result<()> {
        let upsert =
            "INSERT INTO notes (key, value) VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = excluded.value";
        self.write(upsert, cells![key, serde_json::to_string(value)?]).map(drop)
    }

    /// Opens the transaction if need be. Until it ends, no other connection can write.
    pub fn begin(&mut self) -> anyhow::Result<()> {
        if self.head.is_none() {
            self.engine.begin().context("cannot write the ledger")?;
            self.fence()?;
            self.head = Some(Head::load(self)?);
        }
        Ok(())
    }

    fn fence(&mut self) -> anyhow::Result<()> {
        let asked = Instant::now();
        let lease = self.lease.map(|(lease, _)| lease);
        ensure!(self.engine.fence(lease).context("cannot write the ledger")?, "another coordinator has taken over");
        self.lease = lease.map(|lease| (lease, asked));
        Ok(())
    }

    fn write(&mut self, sql: &str, params: &[Cell]) -> anyhow::Result<u64> {
        self.begin()?;
        self.engine.execute(sql, params).context("cannot write the ledger")
    }

    fn all<T>(
        &mut self,
        sql: &str,
        params: &[Cell],
        read: impl FnMut(&Row) -> anyhow::Result<T>,
    ) -> anyhow::Result<Vec<T>> {
        self.engine
            .query(sql, params)
            .and_then(|rows| rows.iter().map(read).collect())
            .context("cannot read the ledger")
    }

    fn first<T>(
        &mut self,
        sql: &str,
        params: &[Cell],
        read: impl FnMut(&Row) -> anyhow::Result<T>,
    ) -> anyhow::Result<Option<T>> {
        Ok(self.all(sql, params, read)?.into_iter().next())
    }
}
