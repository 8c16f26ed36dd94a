//! What a run on the bench looked at, as its result names it. Only the names of its files may quote a store.

use jiff::Timestamp;
use lantern_proto::v1::SnapshotFile;
use serde::{Deserialize, Serialize};

use crate::outline::Outline;
use crate::period::Period;

const SHOWN_DIGEST_CHARS: usize = 16;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sources {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub snapshots: Vec<Source>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<Period>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub store: String,
    pub taken_at: Timestamp,
    /// A report's message leaves this out.
    #[serde(flatten)]
    pub content: Option<Content>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub digest: String,
    pub bytes: u64,
    pub bytes_sent: u64,
    /// For a store of files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bad_lines: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub first_bad_lines: Vec<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_count: Option<u64>,
    /// The last of them, if there are many.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<SnapshotFile>,
}

impl Sources {
    pub fn outline(&self, outline: &mut Outline<'_>) {
        let mut snapshots = self.snapshots.clone();
        for content in snapshots.iter_mut().filter_map(|source| source.content.as_mut()) {
            content.digest = content.digest.chars().take(SHOWN_DIGEST_CHARS).collect();
            content.files.clear();
        }
        outline.section("snapshots").figures(snapshots);
        outline.section("period").facts(self.period);
    }
}
