//! The dispatches that this agent was given, and how each ended.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;
use jiff::Timestamp;
use lantern_base::names::RunId;
use lantern_host::dispatch::Dispatch;
use lantern_proto::v1::Outcome;
use rusqlite::{Connection, OptionalExtension, params};

/// A checkpoint adds milliseconds to the commit that fills the log. One that a launch waits for leaves
/// that to a later one, unless the log has grown twice as long as usual.
const LOG_PAGES: u32 = 1000;

#[derive(Debug, Clone, PartialEq)]
pub enum Entry {
    Started,
    Ended(Outcome),
    /// The coordinator has the outcome. It is still kept, to answer a repeat.
    Acknowledged(Outcome),
}

pub struct Attempts(Connection);

impl Attempts {
    pub fn open(home: &Path) -> anyhow::Result<Self> {
        super::connect(home).map(Self)
    }

    /// A journal that is never on disk, for simulations.
    pub fn in_memory() -> anyhow::Result<Self> {
        let connection = Connection::open_in_memory()?;
        super::MIGRATIONS.iter().try_for_each(|step| connection.execute_batch(step))?;
        Ok(Self(connection))
    }

    pub fn get(&self, dispatch: &Dispatch) -> anyhow::Result<Option<Entry>> {
        let mut select =
            self.0.prepare_cached("SELECT outcome, acknowledged FROM attempts WHERE run = ?1 AND turn = ?2")?;
        let found =
            select.query_row(params![&*dispatch.run, dispatch.number], |row| Ok((row.get(0)?, row.get(1)?))).optional();
        found
            .context("cannot read the agent's journal")?
            .map(|(outcome, acknowledged)| entry(outcome, acknowledged))
            .transpose()
    }

    pub fn dispatches_of(&self, run: &RunId) -> anyhow::Result<Vec<Dispatch>> {
        let mut select = self.0.prepare("SELECT turn FROM attempts WHERE run = ?1")?;
        let dispatches = select.query_map([&**run], |row| Ok(Dispatch { run: run.clone(), number: row.get(0)? }))?;
        dispatches.collect::<Result<_, _>>().context("cannot read the agent's journal")
    }

    /// Those that the coordinator has not acknowledged.
    pub fn unsettled(&self) -> anyhow::Result<Vec<(Dispatch, Entry)>> {
        let mut select = self.0.prepare("SELECT run, turn, outcome FROM attempts WHERE acknowledged = 0")?;
        let rows = select.query_and_then([], |row| {
            anyhow::Ok((
                Dispatch { run: row.get::<_, String>(0)?.parse()?, number: row.get(1)? },
                entry(row.get(2)?, false)?,
            ))
        })?;
        rows.collect::<anyhow::Result<_>>().context("cannot read the agent's journal")
    }

    /// One commit for all of them.
    pub fn write<'a>(
        &mut self,
        entries: impl Iterator<Item = (&'a Dispatch, &'a Entry)>,
        occasions: &BTreeMap<String, RunId>,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let transaction = self.0.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
        let mut launches = false;
        for (dispatch, entry) in entries {
            launches |= *entry == Entry::Started;
            let outcome = entry.outcome().map(serde_json::to_string).transpose()?;
            let ended_at = outcome.as_ref().map(|_| now.as_millisecond());
            let acknowledged = matches!(entry, Entry::Acknowledged(_));
            (transaction.prepare_cached("INSERT OR REPLACE INTO attempts VALUES (?1, ?2, ?3, ?4, ?5)")?)
                .execute(params![&*dispatch.run, dispatch.number, outcome, ended_at, acknowledged])?;
        }
        for (occasion, run) in occasions {
            transaction
                .execute("INSERT OR IGNORE INTO notes VALUES ('occasion ' || ?1, ?2)", params![occasion, &**run])?;
        }
        transaction.pragma_update(None, "wal_autocheckpoint", if launches { 2 * LOG_PAGES } else { LOG_PAGES })?;
        Ok(transaction.commit()?)
    }

    pub fn run_of_occasion(&self, occasion: &str) -> anyhow::Result<Option<RunId>> {
        let mut select = self.0.prepare_cached("SELECT value FROM notes WHERE key = 'occasion ' || ?1")?;
        let run: Option<String> = select.query_row([occasion], |row| row.get(0)).optional()?;
        run.map(|run| run.parse()).transpose()
    }

    /// Notes that a process of this name wrote to this journal.
    pub fn add_instance(&self, instance: &str) -> anyhow::Result<()> {
        Ok(self.0.execute("INSERT OR IGNORE INTO notes VALUES ('instance ' || ?1, '')", [instance]).map(drop)?)
    }

    pub fn has_instance(&self, instance: &str) -> anyhow::Result<bool> {
        Ok(self.0.prepare_cached("SELECT 1 FROM notes WHERE key = 'instance ' || ?1")?.exists([instance])?)
    }

    pub fn forget_before(&self, time: Timestamp) -> anyhow::Result<()> {
        let delete = "DELETE FROM attempts WHERE acknowledged = 1 AND ended_at < ?1";
        self.0.execute(delete, [time.as_millisecond()])?;
        let delete = "DELETE FROM notes WHERE key GLOB 'occasion *' AND value NOT IN (SELECT run FROM attempts)";
        Ok(self.0.execute(delete, []).map(drop)?)
    }

    /// Reads every page, so that damage is found at the start and not in the middle of a run.
    pub fn check(&self) -> anyhow::Result<()> {
        lantern_base::database::check(&self.0)
    }
}

impl Entry {
    pub fn outcome(&self) -> Option<&Outcome> {
        match self {
            Self::Started => None,
            Self::Ended(outcome) | Self::Acknowledged(outcome) => Some(outcome),
        }
    }
}

fn entry(outcome: Option<String>, acknowledged: bool) -> anyhow::Result<Entry> {
    let Some(outcome) = outcome else { return Ok(Entry::Started) };
    let mut outcome = serde_json::from_str(&outcome)?;
    // The journal has the state as its word.
    let state = lantern_base::outcome::state(&outcome);
    lantern_base::outcome::set_state(&mut outcome, state);
    Ok(if acknowledged { Entry::Acknowledged(outcome) } else { Entry::Ended(outcome) })
}
