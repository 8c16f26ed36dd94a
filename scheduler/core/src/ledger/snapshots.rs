//! The snapshots that are kept. Their events outlive them.

use jiff::Timestamp;
use lantern_base::names::{RunId, Target};
use lantern_proto::v1::SnapshotFile;
use serde::{Deserialize, Serialize};

use super::{Ledger, cells};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptSnapshot {
    pub store: Target,
    pub taken_at: Timestamp,
    pub digest: String,
    pub bytes: u64,
    pub bytes_sent: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    /// Behind a readout's result, so only `purge` removes it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
    /// Of the store's timestamps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    /// For a store of files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lines: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bad_lines: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub first_bad_lines: Vec<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file_count: Option<u64>,
    /// The last [`Self::NAMED_FILES`] of them. Their names may quote the store, so the snapshot's event has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<SnapshotFile>,
}

impl KeptSnapshot {
    pub const NAMED_FILES: usize = 1000;
}

impl Ledger {
    pub fn add_snapshot(&mut self, snapshot: &KeptSnapshot, now: Timestamp) -> anyhow::Result<()> {
        let nameless = KeptSnapshot { files: Vec::new(), ..snapshot.clone() };
        let seq = self.record(now, "snapshot.taken", &snapshot.digest, &nameless)?;
        let insert = "INSERT INTO snapshots (seq, run, snapshot) VALUES (?1, ?2, ?3)";
        self.write(insert, cells![seq, snapshot.run.as_deref(), serde_json::to_string(snapshot)?])
    }

    /// Newest first, each with the number that `drop_snapshot` takes.
    pub fn snapshots(&mut self) -> anyhow::Result<Vec<(i64, KeptSnapshot)>> {
        self.all("SELECT seq, snapshot FROM snapshots ORDER BY seq DESC", &[], |row| Ok((row.int(0)?, row.json(1)?)))
    }

    pub fn drop_snapshot(&mut self, seq: i64) -> anyhow::Result<()> {
        self.write("DELETE FROM snapshots WHERE seq = ?1", cells![seq])
    }
}
