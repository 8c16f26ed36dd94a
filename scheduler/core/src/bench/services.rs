//! What the bench needs from the coordinator that it works for.

use std::path::Path;
use std::sync::Arc;

use jiff::tz::TimeZone;
use lantern_base::names::{JobName, Target};
use lantern_base::stop::Stop;
use lantern_host::dispatch::Dispatch;
use lantern_host::process::Supervisors;
use lantern_jobs::freeze::Freeze;
use lantern_jobs::job::Job;
use lantern_jobs::kind::Ending;
use lantern_jobs::stores::Contents;
use lantern_proto::v1::Outcome;

use crate::chain::Gathered;
use crate::ledger::KeptSnapshot;
use crate::run::Run;
use crate::settings::Settings;
use crate::vault::Snapshot;

/// Called on a dispatch's own thread, so any of it may block.
pub trait Services: Send + Sync {
    fn home(&self) -> &Path;

    fn settings(&self) -> Arc<Settings>;

    fn supervisors(&self) -> &Supervisors;

    fn runtime(&self) -> &tokio::runtime::Handle;

    /// Takes a fresh snapshot. If the agent gives none, the error is [`Unfetched`].
    fn fetch_for(&self, run: &Run, store: &Target, pinned: bool, stop: &Stop) -> anyhow::Result<Fetched>;

    /// Finds and checks what the run takes from others, and puts that on record.
    fn gather_for(&self, job: &Job, run: &Run) -> anyhow::Result<Gathered>;

    /// The job as its file has it now, if that is valid.
    fn reread(&self, job: &JobName) -> Option<Arc<Job>>;

    /// Oldest first.
    fn freezes_of(&self, job: &JobName) -> anyhow::Result<Vec<Freeze>>;

    /// The results of the same job's successes that were due earlier, newest first.
    fn results_before(&self, run: &Run, most: u32) -> anyhow::Result<Vec<serde_json::Value>>;

    /// Shows how the work is going, if the ledger can take it.
    fn tell_progress(&self, dispatch: Dispatch, words: String);

    /// Fails while the ledger cannot take it.
    fn record(&self, dispatch: Dispatch, ending: Ending) -> anyhow::Result<()>;
}

pub struct Fetched {
    pub snapshot: Snapshot,
    pub contents: Arc<dyn Contents>,
    pub kept: KeptSnapshot,
    /// Of the store's timestamps.
    pub zone: TimeZone,
}

/// The agent gave no snapshot, and this is what that means for a run.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.reason)]
pub struct Unfetched(pub Outcome);
