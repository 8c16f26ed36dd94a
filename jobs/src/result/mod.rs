//! A run's result, of whichever kind.

#[cfg(test)]
mod tests;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use lantern_base::names::ChangeId;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::kinds::audit::AuditResult;
use crate::kinds::readout::ReadoutResult;
use crate::kinds::report::ReportResult;
use crate::kinds::writeback::WritebackResult;
use crate::outline::{Outline, Section};
use crate::purge::Purge;
use crate::sources::{Source, Sources};

/// The JSON does not name its kind, so each is known by the keys that only it must have.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum RunResult {
    Audit(AuditResult),
    Report(ReportResult),
    Readout(Box<ReadoutResult>),
    Writeback(Box<WritebackResult>),
    Missed(Missed),
    /// Of a run that ended before it found anything. It needs no key, and so comes last.
    Unfinished(Sources),
}

/// Many due times that were missed together.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Missed {
    pub missed: u64,
    pub first: Timestamp,
    pub last: Timestamp,
}

impl RunResult {
    /// `None` for what is no result of lantern's, which an agent could send.
    pub fn read(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    /// As it is stored, and as users see it.
    pub fn json(&self) -> Value {
        json!(self)
    }

    /// The snapshots that the run looked at.
    pub fn snapshots(&self) -> &[Source] {
        match self {
            Self::Audit(audit) => &audit.sources.snapshots,
            Self::Report(report) => &report.snapshots,
            Self::Readout(readout) => &readout.sources.snapshots,
            Self::Unfinished(sources) => &sources.snapshots,
            Self::Writeback(_) | Self::Missed(_) => &[],
        }
    }

    /// The change that the run made, if any.
    pub fn change(&self) -> Option<&ChangeId> {
        match self {
            Self::Writeback(writeback) => writeback.change.as_ref(),
            _ => None,
        }
    }

    /// Its tables have at most `most_rows` rows.
    pub fn outline(&self, most_rows: usize, zone: &TimeZone) -> Vec<Section> {
        let mut outline = Outline::new(most_rows, zone);
        match self {
            Self::Audit(audit) => audit.outline(&mut outline),
            Self::Report(report) => report.outline(&mut outline),
            Self::Readout(readout) => readout.outline(&mut outline),
            Self::Writeback(writeback) => writeback.outline(&mut outline),
            Self::Missed(missed) => _ = outline.facts(missed),
            Self::Unfinished(sources) => sources.outline(&mut outline),
        }
        outline.finish()
    }

    /// What `purge` leaves of a stored result: its figures, and `"purged": true`.
    pub fn purge_stored(json: &str, purge: &Purge<'_>) -> String {
        let mut kept = Self::read(json).map_or_else(|| json!({}), |result| result.purged(purge).json());
        kept["purged"] = true.into();
        kept.to_string()
    }

    fn purged(self, purge: &Purge<'_>) -> Self {
        match self {
            Self::Audit(audit) => Self::Audit(audit.purged(purge)),
            Self::Report(report) => Self::Report(report.purged(purge)),
            Self::Readout(readout) => Self::Readout(Box::new(readout.purged(purge))),
            Self::Writeback(writeback) => Self::Writeback(Box::new(writeback.purged())),
            Self::Missed(_) | Self::Unfinished(_) => self,
        }
    }
}
