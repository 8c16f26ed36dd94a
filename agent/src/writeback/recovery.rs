//! Ending the record of a change, after its commit or after a crash, and letting old undo records go.

use std::collections::HashSet;

use anyhow::Context;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use lantern_base::names::ChangeId;
use lantern_base::state::State;
use lantern_base::stop::{Halt, Stop};
use lantern_base::{durable, moment};

use super::{Detail, PATIENCE, Writebacks};
use crate::journal::Record;
use crate::policy::Policy;
use crate::snapshot::check_access;
use crate::writeback::engine::{Store, Target, Watch, was_committed};

impl Writebacks {
    /// Call it at start-up, before any run. It settles each change that a kill left between its record and the
    /// end of its commit.
    pub fn recover(&self) -> anyhow::Result<()> {
        durable::remove(&self.scratch_root())?;
        for mut record in self.records.open_ones()?.into_iter().filter(|record| Detail::of(record).is_some()) {
            self.settle(&mut record, None)?;
        }
        Ok(())
    }

    /// Removes the undo records that are older than `keep_backups`.
    pub fn prune(&self, policy: &Policy, now: Timestamp) -> anyhow::Result<()> {
        let keep_ms = i64::try_from(policy.keep_backups.duration().as_millis()).unwrap_or(i64::MAX);
        for id in self.kept()? {
            let made = match self.records.get(&id)? {
                Some(record) => Some(record.change.at).filter(|_| record.change.state.has_ended()),
                // A kill came before the change was saved, or the journal has been replaced.
                None => {
                    self.record_path(&id).metadata().and_then(|it| it.modified()).ok().and_then(|at| at.try_into().ok())
                }
            };
            if made.is_some_and(|made| moment::ms_between(made, now) > keep_ms) {
                self.remove_files(&id)?;
            }
        }
        Ok(())
    }

    /// The changes that have files in the folder.
    fn kept(&self) -> anyhow::Result<HashSet<ChangeId>> {
        let files = match std::fs::read_dir(&self.folder) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(HashSet::new()),
            files => files.with_context(|| format!("cannot read {}", self.folder.display()))?,
        };
        Ok(files.filter_map(|file| file.ok()?.file_name().to_str()?.rsplit_once('.')?.0.parse().ok()).collect())
    }

    pub(super) fn remove_files(&self, id: &ChangeId) -> anyhow::Result<()> {
        durable::remove(&self.record_path(id))?;
        durable::remove(&self.left_alone_path(id))
    }

    /// Ends a change that was saved but not seen to commit, because of `error` or else a kill.
    pub(super) fn settle(&self, record: &mut Record, error: Option<&anyhow::Error>) -> anyhow::Result<()> {
        let halt = error.and_then(|error| error.downcast_ref::<Halt>());
        let cause = error.map_or("the agent stopped".into(), |error| format!("{error:#}"));
        let committed = if halt.is_some() { Ok(false) } else { self.look(record) };
        let change = &mut record.change;
        match committed {
            Ok(true) => change.state = State::Succeeded,
            Ok(false) => {
                (change.state, change.outcome) =
                    (halt.map_or(State::Failed, State::from), format!("not committed: {cause}"));
                change.backups.clear();
                change.facts.clear();
            }
            Err(unreadable) => {
                change.state = State::Lost;
                change.outcome =
                    format!("{cause} at the commit, and {unreadable:#}. If it took effect, it {}", change.outcome);
            }
        }
        self.save_ended(record)?;
        if record.change.backups.is_empty() { self.remove_files(&record.change.id) } else { Ok(()) }
    }

    fn look(&self, record: &Record) -> anyhow::Result<bool> {
        let path = Detail::of(record).context("it is no write-back")?.store_path;
        check_access(&path)?;
        let store = Store { name: record.change.names.concat(), path, zone: TimeZone::UTC };
        let target = Target { store, writable: Vec::new(), allow_triggers: Vec::new(), attached: Vec::new() };
        was_committed(&target, &self.record_path(&record.change.id), &Watch::new(&Stop::after(PATIENCE), || Ok(())))
    }

    /// The store has changed whether or not this works, so a failure must not fail the run. The next start
    /// settles the record.
    pub(super) fn save_committed(&self, record: &mut Record) {
        if let Err(error) = self.save_ended(record) {
            tracing::error!("the change {} was committed, but {error:#}", record.change.id);
        }
    }

    fn save_ended(&self, record: &mut Record) -> anyhow::Result<()> {
        let change = &record.change;
        // An undo that could restore nothing may be tried again, say once a later change has been undone.
        let blocked = change.backups.is_empty() && change.facts.get("left_alone").is_some_and(|rows| *rows != 0);
        let undone = change.undoes.as_ref().filter(|_| change.state == State::Succeeded && !blocked);
        let Some(mut original) = undone.map(|id| self.records.get(id)).transpose()?.flatten() else {
            return self.records.save(record);
        };
        original.change.undone_by = Some(change.id.clone());
        self.records.save_all(&mut [record, &mut original])
    }
}
