//! A family's figures, as they stand in a report's `result`, and the rule for calling them weak.

use jiff::Timestamp;
use lantern_base::moment;
use lantern_base::text::counted;
use serde::{Deserialize, Serialize};

use super::chance::{Chance, Outcome};
use crate::{sql, stats};

const FEWEST_CHANCES: u64 = 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    /// Repeats plus clean.
    pub chances: u64,
    pub repeats: u64,
    pub rate: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
}

impl Rate {
    pub fn of(repeats: u64, chances: u64) -> Self {
        let interval = stats::wilson(repeats, chances);
        let rate = interval.map(|_| repeats as f64 / chances as f64);
        Self { chances, repeats, rate, low: interval.map(|i| i.low), high: interval.map(|i| i.high) }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Family {
    pub family: String,
    #[serde(flatten)]
    pub now: Rate,
    pub unscorable: u64,
    pub pending: u64,
    pub weak: bool,
    pub weak_reason: Option<String>,
    /// `None` if the previous period had no chances.
    pub previous: Option<Rate>,
    /// The repeats by severity, commonest first.
    pub severity: Counts,
    /// If every severity is a number.
    pub severity_spread: Option<Spread<f32>>,
    /// All cases by the verifier's outcome, commonest first.
    pub verifier: Counts,
    pub seconds_between_repeats: Option<Spread<f64>>,
    pub audit: Option<Agreement>,
    #[serde(skip)]
    pub latest_repeats: Vec<Case>,
    #[serde(skip)]
    pub sample: Vec<Case>,
}

pub type Counts = indexmap::IndexMap<String, u64>;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Spread<T> {
    pub least: T,
    pub median: T,
    pub most: T,
}

/// How the model's labels compare with the record, for each of the two results that are sampled.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Agreement {
    pub repeats: Compared,
    pub clean: Compared,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Compared {
    pub sampled: u64,
    pub judged: u64,
    pub agreed: u64,
}

/// A row that is listed or judged.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Case {
    pub ordinal: u32,
    pub at: Timestamp,
    pub outcome: Outcome,
    pub id: String,
    pub severity: String,
    pub why: String,
    pub row: sql::Row,
    pub label: Option<String>,
    /// The label is the operator's, and not a model's.
    pub is_reviewed: bool,
}

impl Case {
    /// With no text yet.
    pub fn of(chance: &Chance) -> Self {
        let ordinal = chance.ordinal;
        let at = time_of(chance.at_seconds);
        let outcome = chance.outcome;
        let (id, severity, why, row, label, is_reviewed) = Default::default();
        Self { ordinal, at, outcome, id, severity, why, row, label, is_reviewed }
    }
}

pub fn time_of(epoch_seconds: f64) -> Timestamp {
    moment::from_ms((epoch_seconds * 1000.0).round() as i64)
}

impl Family {
    pub fn cases(&self) -> u64 {
        self.now.chances + self.unscorable + self.pending
    }

    /// A repeat that got no label counts neither for nor against: the audit is marked incomplete instead.
    pub fn weigh(&mut self) {
        let few = match self.now.chances {
            0 => Some("no chances in the period".to_owned()),
            chances @ ..FEWEST_CHANCES => {
                Some(format!("only {}, fewer than {FEWEST_CHANCES}", counted(chances, "chance")))
            }
            _ => None,
        };
        let repeats = self.audit.map(|audit| audit.repeats).filter(|repeats| 3 * repeats.agreed < 2 * repeats.judged);
        let disputed =
            repeats.map(|r| format!("the judge agreed on {} of {}", r.agreed, counted(r.judged, "sampled repeat")));
        self.weak_reason = few.into_iter().chain(disputed).reduce(|few, disputed| format!("{few}; {disputed}"));
        self.weak = self.weak_reason.is_some();
    }
}
