//! Freezing a job's rules before its result exists, and telling whether they still stand.

mod rules;
mod seal;

use jiff::Timestamp;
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
