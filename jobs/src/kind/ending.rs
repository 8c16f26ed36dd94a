//! How work on the bench ended.

use std::sync::Arc;

use lantern_base::outcome;
use lantern_base::state::State;
use lantern_proto::v1::Outcome;
use serde::Serialize;

use super::result::TypedResult;
use crate::headline::Headline;
use crate::notice::Notice;
use crate::review::{Dispute, Held};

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

impl Held {
    pub fn ending(work: &impl Serialize, disputes: Vec<Dispute>) -> anyhow::Result<Ending> {
        let held = Self { disputes, work: serde_json::to_value(work)? };
        Ok(Ending { held: Some(Arc::new(held)), ..outcome::new(State::Waiting, "waiting for a review").into() })
    }
}
