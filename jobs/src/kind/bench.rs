//! What the bench offers to a kind's work. The coordinator provides it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use lantern_base::names::{ChangeId, JobName, Target};
use lantern_base::stop::Stop;
use lantern_proto::v1::Outcome;

use super::flags::{Acted, FollowedChange, HeldFlag};
use super::snapshots::Snapshots;
use crate::chain::{RowsFile, RunFile};
use crate::freeze::Freeze;
use crate::period::Period;
use crate::rating::Rating;
use crate::sql::Row;

/// What is settled about a run before its work begins.
pub struct RunContext {
    pub job: JobName,
    /// The zone in which the job's times are shown.
    pub zone: TimeZone,
    pub home: PathBuf,
    /// The folder whose files are kept with the run.
    pub out: PathBuf,
    pub period: Period,
    /// The period that ends where this one starts.
    pub previous_period: Period,
    pub dry_run: bool,
    pub params: BTreeMap<String, String>,
    pub follows: Option<Follows>,
    /// Where the other runs' files that the job names were found.
    pub run_files: BTreeMap<RunFile, PathBuf>,
    pub stop: Stop,
}

impl RunContext {
    /// The same file, by its path.
    pub fn find(&self, file: &RowsFile) -> RowsFile {
        let found = file.of_run().and_then(|named| self.run_files.get(named));
        found.map_or_else(|| file.clone(), |path| RowsFile::Path(path.clone()))
    }
}

/// The end of a run, or the change, that brought a run about.
pub struct Follows {
    /// Such as "a success of nightly".
    pub what: String,
    pub at: Timestamp,
}

/// Every call blocks, and ends early if the run is stopped.
pub trait Bench {
    /// Takes each of the job's snapshots now. There is no falling back on an older one. Retention spares pinned ones.
    fn take_snapshots(&mut self, pinned: bool) -> anyhow::Result<()>;

    /// Those taken so far.
    fn snapshots(&self) -> &Snapshots;

    /// Runs a program into the run's log. A dry run only looks for it.
    fn run_program(&self, argv: &[String], cwd: &Path) -> anyhow::Result<Outcome>;

    /// Runs a program in the home, in a dry run too, on private copies of the snapshots, which it may write to.
    fn run_on_copies(&self, argv: &[String]) -> anyhow::Result<Outcome> {
        self.run_on_copies_with(argv, &[])
    }

    /// The same with more variables, which take the place of the usual ones of their names. Each call has fresh copies.
    fn run_on_copies_with(&self, argv: &[String], variables: &[(&str, String)]) -> anyhow::Result<Outcome>;

    /// Fails if [`Self::run_on_copies`] could not start it.
    fn ensure_startable(&self, argv: &[String]) -> anyhow::Result<()>;

    /// Says what it is doing now, in `status` and in the run's reason and log.
    fn tell_progress(&self, words: &str);

    /// Waits until no other run has the flag. It fails if the flag could not be set to each of the values.
    fn hold_flag(&self, flag: &Target, values: &[&str]) -> anyhow::Result<Box<dyn HeldFlag>>;

    /// Fails where [`Self::hold_flag`] would. Gives the run that it would wait for.
    fn could_hold_flag(&self, flag: &Target, values: &[&str]) -> anyhow::Result<Option<String>>;

    /// Sets the flag for good, unless an order has touched it since that change.
    fn leave_flag_at(&self, flag: &Target, value: &str, since: &ChangeId, why: &str) -> anyhow::Result<Acted>;

    /// `None` unless the run follows a change.
    fn followed_change(&self) -> anyhow::Result<Option<FollowedChange>>;

    /// Undoes that change, unless a later one of the same flag or file stands.
    fn undo_followed(&self, why: &str) -> anyhow::Result<Acted>;

    /// Opens a budget with the judge of this name in `lantern.toml`.
    fn judge(&self, name: &str) -> anyhow::Result<Box<dyn Labeller + '_>>;

    /// Fails if that judge's key or program is missing. It asks nothing.
    fn ensure_judge_ready(&self, name: &str) -> anyhow::Result<()>;

    /// The job's freezes, oldest first.
    fn freezes(&self) -> anyhow::Result<Vec<Freeze>>;

    /// How the rules that the run started with differ from the last of those freezes, if they do.
    fn unfrozen(&self, freezes: &[Freeze]) -> Option<String>;

    /// The same for the job's file as it is now, since that may have been edited during the run.
    fn unfrozen_since(&self, freezes: &[Freeze]) -> Option<String>;

    /// The results of the job's successes that were due earlier, newest first. It may once have been of another kind.
    fn earlier_results(&self, most: u32) -> anyhow::Result<Vec<serde_json::Value>>;
}

/// One run's use of a judge, under one budget.
pub trait Labeller {
    /// `allowed` stands in place of the judge's own `labels`. A stop or a fault of the bench's disk is an error.
    /// Whatever goes wrong with the judge leaves rows without answers, and is told in `incomplete`.
    fn label(&mut self, rows: &[Row], allowed: Option<&[&str]>, stop: &Stop) -> anyhow::Result<Rating>;
}
