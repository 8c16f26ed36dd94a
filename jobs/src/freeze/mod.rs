//! Freezing a job's rules before its result exists, and telling whether they still stand.

mod rules;
mod seal;

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use lantern_base::moment;
use serde::{Deserialize, Serialize};

pub use rules::{Rules, program_hashes};
pub(crate) use rules::{is_executable, is_script};
pub use seal::{JudgeDigests, Pinned, Seal};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Freeze {
    pub at: Timestamp,
    pub by: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    /// The coordinator that held the files.
    pub coordinator: String,
    /// The job had already been run for a result.
    pub after_a_result: bool,
    pub seal: Seal,
}

impl Freeze {
    /// How one of the other runs' files that a job takes, by their keys, differs from that which was pinned.
    pub fn unpinned(&self, taken: &BTreeMap<String, Pinned>, zone: &TimeZone) -> Option<String> {
        self.seal.run_files.iter().find_map(|(key, Pinned { run, file, digest })| {
            let other = &taken.get(key).filter(|now| now.digest != *digest)?.run;
            let frozen_at = moment::local(self.at, zone);
            Some(format!(
                "it differs from what was frozen at {frozen_at}: `{key}` was {file} of {run}, and {other} has other rows"
            ))
        })
    }
}
