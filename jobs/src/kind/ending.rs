//! How work on the bench ended.

use std::sync::Arc;

use lantern_proto::v1::Outcome;

use super::result::TypedResult;
use crate::headline::Headline;
use crate::notice::Notice;
use crate::review::Held;

/// An outcome, with what only work on the bench can add to it.
#[derive(Debug, Clone, Default)]
pub struct Ending {
    pub outcome: Outcome,
    /// If it was lost, none of the operator's programs had run.
    pub harmless: bool,
    /// It left files, so it is a fault if they are not there for a later run.
    pub has_files: bool,
    /// Sealed answers were read.
    pub has_result: bool,
    pub headline: Option<Headline>,
    /// A longer period may help.
    pub too_few_rows: bool,
    /// What `send` gets in place of the plain result.
    pub notice: Option<Notice>,
    /// It has not ended, but waits for the operator's labels.
    pub held: Option<Arc<Held>>,
}

impl Ending {
    pub fn with_result(outcome: Outcome, result: &impl TypedResult) -> Self {
        Outcome { result_json: Some(serde_json::json!(result).to_string()), ..outcome }.into()
    }
}

impl From<Outcome> for Ending {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, ..Self::default() }
    }
}
