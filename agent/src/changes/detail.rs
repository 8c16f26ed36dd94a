//! What the journal keeps beside a change, so that it can be finished, rolled back or undone without `agent.toml`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use lantern_base::names::ChangeId;
use lantern_base::span::Span;
use lantern_jobs::change::{Change, ChangeKind, STILL_TIMED};
use serde::{Deserialize, Serialize};

use super::deadline::Deadline;
use super::live::{self, Access};
use super::service::Service;
use super::upgrade;
use crate::flags::Key;
use crate::journal::{Record, Records};
use crate::policy;

const VERSION: u64 = 2;

/// The kinds of change that are made here.
pub const KINDS: [ChangeKind; 6] = [
    ChangeKind::Flag,
    ChangeKind::Restore,
    ChangeKind::Revert,
    ChangeKind::Install,
    ChangeKind::Restart,
    ChangeKind::Undo,
];

/// A record with its detail parsed.
#[derive(Debug, Clone)]
pub struct Entry {
    pub change: Change,
    pub detail: Detail,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Detail {
    version: u64,
    pub phase: Phase,
    /// Those of one file are next to each other.
    pub edits: Vec<Edit>,
    /// The services that it restarts.
    pub services: Vec<Service>,
    /// The others that its flags name, which a revert may have to restart.
    #[serde(default)]
    pub spared_services: Vec<Service>,
    /// How many of the services, from the first, may have taken up the new files.
    pub restarted: usize,
    /// How often a start of the agent has taken this change up again.
    pub resumed: u32,
    pub written_at: Option<Timestamp>,
    /// Its place in the order of writing, which neither the clock nor the order of asking gives.
    pub ordinal: u64,
    /// What to say of the edits if all goes well.
    pub summary: String,
    pub lasting: Option<Span>,
    /// Stays after the timer is ended, since an undo can start it again.
    pub deadline: Option<Deadline>,
    /// The change that last ended the timer of one of its flags.
    pub timer_ended_by: Option<ChangeId>,
}

/// The step that may have begun.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// No live file and no service has been touched.
    #[default]
    Preparing,
    Writing,
    Restarting,
    CheckingHealth,
    RollingBack {
        cause: String,
    },
}

/// A flag or a file of `agent.toml`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub name: String,
    /// As `agent.toml` has it, which may be a symlink.
    pub declared: PathBuf,
    /// Only a flag has one.
    pub key: Option<Key>,
    /// The service that it names.
    pub restart: Option<String>,
}

/// One flag's or file's part in a change. The flags that it changes in one file share their digests and backup.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Edit {
    pub target: Target,
    /// With symlinks followed.
    pub path: PathBuf,
    pub before: Version,
    pub after: Version,
    /// The file's owner and mode before, if it existed.
    pub access: Option<Access>,
    /// None if the file did not exist, did not change, or the backup has been pruned.
    pub backup: Option<PathBuf>,
    pub links: Links,
}

/// How an edit bears on the same flag or file in other changes. The flags of one set can go separate ways.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Links {
    /// The `--for` whose timer this one took over, and which ends with it.
    pub extends: Option<ChangeId>,
    /// The changes that this one takes back, newest first.
    pub reverses: Vec<ChangeId>,
    pub ended_timers: Vec<ChangeId>,
    pub undone_by: Option<ChangeId>,
    /// Its revert is still to come.
    pub timer_runs: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    /// None: there is no file.
    pub digest: Option<String>,
    /// The flag's value in it.
    pub value: Option<String>,
}

pub fn digest(bytes: Option<&[u8]>) -> Option<String> {
    bytes.map(|bytes| blake3::hash(bytes).to_string())
}

impl Target {
    pub fn flag(name: &str, flag: &policy::Flag) -> Self {
        let key = flag.key();
        Self { name: name.to_owned(), declared: flag.file.clone(), key: Some(key), restart: flag.restart.clone() }
    }

    pub fn file(name: &str, file: &policy::File) -> Self {
        Self { name: name.to_owned(), declared: file.path.clone(), key: None, restart: file.restart.clone() }
    }

    pub fn key_name(&self) -> Option<&str> {
        self.key.as_ref().map(Key::name)
    }

    /// Whether both are declared as one file, or one key of it, under whatever names.
    pub fn is_same(&self, other: &Self) -> bool {
        self.declared == other.declared && self.key_name() == other.key_name()
    }

    pub fn value_in(&self, bytes: Option<&[u8]>) -> anyhow::Result<Option<String>> {
        let Some(key) = &self.key else { return Ok(None) };
        key.get(bytes.unwrap_or_default()).with_context(|| format!("cannot read {}", self.declared.display()))
    }

    pub fn version(&self, bytes: Option<&[u8]>) -> anyhow::Result<Version> {
        Ok(Version { digest: digest(bytes), value: self.value_in(bytes)? })
    }
}

impl Edit {
    pub fn changes_bytes(&self) -> bool {
        self.before.digest != self.after.digest
    }

    /// Whether both edit one file, or one key of it, under whatever names and through whatever symlinks.
    pub fn same_target(&self, other: &Self) -> bool {
        let same_file = self.path == other.path || self.target.declared == other.target.declared;
        same_file && self.target.key_name() == other.target.key_name()
    }
}

/// A file whose bytes a change replaces.
pub struct ChangedFile {
    pub path: PathBuf,
    /// Where its new bytes wait.
    pub staged: PathBuf,
    /// Those that change it. There is at least one.
    pub edits: Vec<Edit>,
}

impl Entry {
    pub fn new(change: Change) -> Self {
        Self { change, detail: Detail { version: VERSION, ..Detail::default() } }
    }

    pub fn parse(record: Record) -> anyhow::Result<Self> {
        ensure!(Self::is_ours(&record), "change {} is not of a flag, a file or a service", record.change.id);
        let Record { change, mut detail } = record;
        if detail["version"] == 1 {
            upgrade::from_version_1(&change, &mut detail);
        }
        ensure!(
            detail["version"] == VERSION,
            "change {} was recorded by a newer lantern; upgrade the agent",
            change.id
        );
        let detail = serde_json::from_value(detail);
        Ok(Self { detail: detail.with_context(|| format!("the record of change {} is damaged", change.id))?, change })
    }

    /// A write-back and its undo share the journal, and have a detail of their own.
    fn is_ours(record: &Record) -> bool {
        KINDS.contains(&record.change.kind) && record.detail["edits"].is_array()
    }

    pub fn load(records: &Records, id: &ChangeId) -> anyhow::Result<Self> {
        let unknown = || format!("the agent has no change {id}; `lantern changes` lists them");
        Self::parse(records.get(id)?.with_context(unknown)?)
    }

    /// Those of the records that were made here and can be read.
    pub fn among(records: Vec<Record>) -> Vec<Self> {
        let ours = records.into_iter().filter(Self::is_ours);
        ours.filter_map(|record| Self::parse(record).inspect_err(|cause| tracing::error!("{cause:#}")).ok()).collect()
    }

    /// Saves all of them or none.
    pub fn save_all<'a>(records: &Records, entries: impl IntoIterator<Item = &'a mut Self>) -> anyhow::Result<()> {
        let entries: Vec<&mut Self> = entries.into_iter().collect();
        let mut rows = Vec::new();
        for entry in &entries {
            rows.push(Record { change: entry.change.clone(), detail: serde_json::to_value(&entry.detail)? });
        }
        records.save_all(&mut rows.iter_mut().collect::<Vec<_>>())?;
        for (entry, row) in entries.into_iter().zip(rows) {
            entry.change.revision = row.change.revision;
        }
        Ok(())
    }

    /// Its own edit of what `other` edits.
    pub fn edit_like(&self, other: &Edit) -> Option<&Edit> {
        self.detail.edits.iter().find(|edit| edit.same_target(other))
    }

    pub fn edit_like_mut(&mut self, other: &Edit) -> Option<&mut Edit> {
        self.detail.edits.iter_mut().find(|edit| edit.same_target(other))
    }

    /// Starts or ends the timer of the flag that `other` edits.
    pub fn run_timer(&mut self, other: &Edit, runs: bool) {
        if let Some(edit) = self.edit_like_mut(other) {
            edit.links.timer_runs = runs;
        }
        self.show_timer();
    }

    pub fn timed_edits(&self) -> impl Iterator<Item = &Edit> {
        self.detail.edits.iter().filter(|edit| edit.links.timer_runs)
    }

    /// Brings what the operator sees of the timer in line with the edits.
    pub fn show_timer(&mut self) {
        let timed: Vec<String> = self.timed_edits().map(|edit| edit.target.name.clone()).collect();
        self.change.facts.shift_remove(STILL_TIMED);
        self.change.revert_at = None;
        if timed.is_empty() {
            return;
        }
        self.change.revert_at = self.detail.deadline.as_ref().map(|deadline| deadline.wall);
        if timed.len() < self.detail.edits.len() {
            self.change.facts.insert(STILL_TIMED.into(), timed.into());
        }
    }

    pub fn staging_path(&self, path: &Path) -> PathBuf {
        let index = self.detail.edits.iter().position(|edit| edit.path == path);
        live::staging_path(path, &self.change.id, index.unwrap_or_default())
    }

    pub fn changed_files(&self) -> Vec<ChangedFile> {
        let changing: Vec<Edit> = self.detail.edits.iter().filter(|edit| edit.changes_bytes()).cloned().collect();
        let file = |edits: &[Edit]| {
            let path = edits[0].path.clone();
            ChangedFile { staged: self.staging_path(&path), path, edits: edits.to_vec() }
        };
        changing.chunk_by(|one, next| one.path == next.path).map(file).collect()
    }
}
