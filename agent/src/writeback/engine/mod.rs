//! The write-back engine: the only code that writes to a live store.

mod bases;
mod capture;
mod commit;
mod computed;
mod excerpts;
mod extensions;
mod foreign_keys;
mod guard;
mod identity;
mod input;
mod locks;
mod plan;
mod reasons;
mod record;
mod rehearsal;
mod safeguards;
mod session;
mod shape;
mod signals;
mod spool;
mod survey;
mod syntax;
mod table;
mod target;
#[cfg(test)]
mod tests;
mod transaction;
mod undo;
mod watch;

use std::path::Path;

use lantern_jobs::kinds::writeback::Proof;
use lantern_jobs::kinds::writeback::label::Tally;
use lantern_jobs::kinds::writeback::{Input, Spec};
use lantern_jobs::period::Period;
use rusqlite::config::DbConfig;
use serde::{Deserialize, Serialize};

pub use commit::{Journal, Step};
pub use extensions::locate as locate_extension;
pub use record::{Changes, write_line};
pub use rehearsal::COPY_NAME;
use session::{Session, explain_failure};
pub use target::{Store, Target};
pub use undo::{Commit, Undo, Undone, was_committed};
pub use watch::Watch;

/// A write-back, with all that it needs on the machine that has the stores.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub spec: &'a Spec,
    pub input: Option<&'a Input>,
    pub period: Period,
    pub target: &'a Target,
    /// An empty folder, on the file system where the undo record is to be kept.
    pub scratch: &'a Path,
    /// Takes the file that says why each row got its label.
    pub out: &'a Path,
    /// The folder that remembers what each label rests on, on the same file system as `scratch`.
    pub bases: &'a Path,
    pub watch: &'a Watch,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Report {
    pub changes: Changes,
    /// Of a job with an `[outcome]`.
    pub tally: Option<Tally>,
    /// The rows of the input that match no row of a store, where the SQL joins the two.
    pub unmatched_input: Option<u64>,
    /// How long the write lock was held, on the copy if this was a rehearsal.
    pub lock_ms: f64,
    /// Of a rehearsal.
    pub proof: Option<Proof>,
}

impl Job<'_> {
    /// Writes to the live store. If any row changes, its undo record is at `record` before the commit.
    pub fn apply(&self, record: &Path, journal: Journal<'_>) -> anyhow::Result<Report> {
        self.attempt(|| Ok(transaction::pass(self, record, journal)?.0))
    }

    /// Runs twice on a copy, and fails unless the copy proves that the job is safe to repeat.
    pub fn rehearse(&self) -> anyhow::Result<Report> {
        self.attempt(|| rehearsal::rehearse(self))
    }

    /// Prepares all the SQL under the guard, and runs none of it.
    pub fn inspect(&self) -> anyhow::Result<()> {
        self.attempt(|| {
            // SQLite compiles no trigger on a connection that only reads.
            let session = Session::open(self.target, self.watch)?;
            session.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            let survey = survey::Survey::take(&session, self)?;
            let labelled = survey.signals.as_ref().zip(survey.tables.first());
            labelled.map_or(Ok(()), |(signals, table)| signals.check_key_is_unique(&session, &table.shape))
        })
    }

    /// Every text of SQL that the job has.
    fn statements(&self) -> impl Iterator<Item = &String> {
        self.spec.sql.iter().chain(self.spec.outcome.iter().map(|outcome| &outcome.signals))
    }

    fn attempt<T>(&self, work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
        self.spec.validate()?;
        self.target.store.check_writable()?;
        work().map_err(|error| explain_failure(error, self.target, self.watch))
    }
}
