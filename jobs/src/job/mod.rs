//! A job: when it runs, under which policies, and what it does.

mod file;
mod schema;
mod trigger;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use lantern_base::moment;
use lantern_base::names::{JobName, PeerName, Target, glob_matches};
use lantern_base::span::Span;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::chain::{RowsFile, RunFile};
use crate::freeze::{Freeze, JudgeDigests, Rules, Seal};
use crate::kind::Kind;
use crate::period::Period;
use crate::window::Window;

pub use file::MOST_STORES;
pub use schema::schema;
pub use trigger::{Followed, On, Trigger};

#[derive(Debug, Clone)]
pub struct Job {
    pub name: JobName,
    /// The file's text.
    pub source: String,
    pub zone: TimeZone,
    pub trigger: Trigger,
    pub window: Option<Window>,
    pub overlap: Overlap,
    pub catch_up: CatchUp,
    pub deadline: Option<Span>,
    pub timeout: Span,
    pub grace: Span,
    pub retries: u32,
    pub alert: Vec<String>,
    pub alert_after: u32,
    pub send: Vec<String>,
    pub period: Option<Span>,
    pub since: Option<Timestamp>,
    pub tables: IndexMap<String, RowsFile>,
    /// It has not said `after.files = false`.
    wants_files: bool,
    pub host: Host,
    pub kind: Arc<dyn Kind>,
}

/// Where the job's own work runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Host {
    Bench,
    Agent(PeerName),
    /// Once on each agent whose name fits this glob.
    Group(String),
}

/// What a due time does while an earlier run is running.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    #[default]
    Skip,
    Queue,
    Replace,
    Allow,
}

/// Which of the times missed while either side was down still run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CatchUp {
    #[default]
    Last,
    All,
    None,
}

impl Job {
    /// The stores that it takes snapshots of.
    pub fn snapshots(&self) -> &[Target] {
        self.kind.snapshots()
    }

    /// Whether there is anything for SQL on the bench to read.
    pub fn has_database(&self) -> bool {
        !self.snapshots().is_empty() || !self.tables.is_empty()
    }

    /// Each file of rows that it names, with its key.
    pub fn rows_files(&self) -> Vec<(String, &RowsFile)> {
        let input = self.kind.input().map(|file| ("input".to_owned(), file));
        let baseline = self.kind.rules().and_then(|rules| rules.baseline).map(|file| ("baseline".to_owned(), file));
        let tables = self.tables.iter().map(|(name, file)| (format!("tables.{name}"), file));
        input.into_iter().chain(baseline).chain(tables).collect()
    }

    /// Those of them that are files of other runs.
    pub fn run_files(&self) -> Vec<(String, &RunFile)> {
        self.rows_files().into_iter().filter_map(|(key, file)| Some((key, file.of_run()?))).collect()
    }

    /// Whether its program gets the files of the run that it follows.
    pub fn has_inbox(&self) -> bool {
        self.wants_files && self.trigger.leader().is_some() && self.kind.starts_program()
    }

    /// Whether anything must be looked up or read on the bench before its work can begin.
    pub fn has_inputs(&self) -> bool {
        self.has_inbox() || !self.rows_files().is_empty()
    }

    /// A command's parameters, with those given for one run in place of the file's.
    pub fn params(&self, given: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let mut params = self.kind.params();
        params.extend(given.clone());
        params
    }

    /// Whether any of its work touches that agent's machine.
    pub fn touches(&self, agent: &PeerName) -> bool {
        match &self.host {
            Host::Agent(name) => name == agent,
            Host::Group(pattern) => glob_matches(pattern, agent),
            Host::Bench => self.agents_asked().any(|asked| asked == agent),
        }
    }

    /// The agents that its work on the bench asks for a snapshot or a flag.
    pub fn agents_asked(&self) -> impl Iterator<Item = &PeerName> {
        let flag = self.kind.held_flag().map(|(flag, _)| flag);
        self.snapshots().iter().chain(flag).map(|target| &target.agent)
    }

    /// The period of a run due at `until`. `since` is a start that the run itself carries.
    pub fn period_ending(&self, until: Timestamp, since: Option<Timestamp>) -> Period {
        let since = since.or(self.since).or_else(|| Some(self.start_of(self.period?, until)));
        Period { since: since.unwrap_or(Timestamp::UNIX_EPOCH), until }
    }

    /// A clock change can move a due time, such as 02:30 on the night that has none. The period then
    /// starts at the moved time, so that it meets the period before it.
    fn start_of(&self, length: Span, until: Timestamp) -> Timestamp {
        const LARGEST_SHIFT_MS: i64 = 3_600_000;
        let start = Period::ending(until, length, &self.zone).since;
        let Trigger::Repeating(calendar) = &self.trigger else { return start };
        let earliest = moment::plus_ms(start, -LARGEST_SHIFT_MS - 1);
        let clock_changed = self.zone.following(earliest).next().is_some_and(|change| change.timestamp() <= until);
        if length.calendar().0 == 0 || !clock_changed || !calendar.is_due(until) {
            return start;
        }
        let near = calendar.after(earliest).take_while(|due| moment::ms_between(start, *due) <= LARGEST_SHIFT_MS);
        near.min_by_key(|due| moment::ms_between(start, *due).abs()).unwrap_or(start)
    }

    /// Hashes its definition, its judges and the files that its rules rest on, as they are now.
    pub fn seal(&self, home: &Path, judges: JudgeDigests) -> anyhow::Result<Seal> {
        let Some(rules) = self.kind.rules() else {
            anyhow::bail!("{} is not a readout or an experiment, and only those are frozen", self.name)
        };
        Seal::take(
            home,
            &self.name,
            &self.definition(),
            Rules { frozen: &self.frozen_with_tables(rules), ..rules },
            judges,
        )
    }

    /// A table's file decides a result as much as a baseline does.
    fn frozen_with_tables(&self, rules: Rules<'_>) -> Vec<String> {
        let tables = self.tables.values().filter_map(RowsFile::as_path).map(|path| path.display().to_string());
        rules.frozen.iter().cloned().chain(tables).collect()
    }

    /// Why a run would be void now. `freezes` are the job's, oldest first.
    pub fn unfrozen(&self, home: &Path, freezes: &[Freeze], judges: &JudgeDigests) -> Option<String> {
        let rules = self.kind.rules()?;
        let Some(freeze) = freezes.last() else {
            return Some(format!("jobs/{0}.toml was never frozen; run `lantern freeze {0}`", self.name));
        };
        let frozen = &self.frozen_with_tables(rules);
        let differences = freeze.seal.differences(home, &self.definition(), Rules { frozen, ..rules }, judges);
        if differences.is_empty() {
            return None;
        }
        let frozen_at = moment::local(freeze.at, &self.zone);
        Some(format!("it differs from what was frozen at {frozen_at}: {}", differences.join("; ")))
    }

    /// All that the file says, without its comments, spacing or order, for freezing.
    pub fn definition(&self) -> String {
        let mut keys = toml::from_str::<toml::Table>(&self.source)
            .map_or_else(|_| self.source.as_str().into(), |keys| serde_json::json!(keys));
        keys.sort_all_objects();
        keys.to_string()
    }
}

#[cfg(test)]
mod tests;
