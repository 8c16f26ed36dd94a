//! A readout's result.

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Number;

use super::IntervalMethod;
use crate::headline::Statistic;
use crate::kind::TypedResult;
use crate::outline::Outline;
use crate::purge::Purge;
use crate::sources::{Source, Sources};

/// The names in metrics.json that lantern itself gives a meaning.
const RESERVED: [&str; 7] = ["score", "estimate", "low", "high", "baseline", "rows", "unscorable"];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReadoutResult {
    /// `None` if the run failed before its rows were counted.
    #[serde(flatten)]
    pub scoring: Option<Scoring>,
    /// When the success or change that it follows happened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub followed_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap_seconds: Option<f64>,
    /// Its rules were frozen again after an earlier result.
    pub refrozen: bool,
    pub frozen: Option<Frozen>,
    #[serde(flatten)]
    pub sources: Sources,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Frozen {
    pub at: Timestamp,
    pub by: String,
    pub digest: String,
    pub times: usize,
}

/// What the rows came to. A void run has only the counts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scoring {
    pub estimate: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub score: Option<f64>,
    pub rows: Option<u64>,
    pub decision: Option<Decision>,
    pub statistic: Statistic,
    pub unscorable: Option<u64>,
    pub baseline_rows: u64,
    pub format: u32,
    #[serde(flatten)]
    pub details: Option<Details>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub criteria: Option<Vec<Tested>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notes: Option<Vec<String>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Keep,
    Revert,
    Inconclusive,
}

/// How one criterion came out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tested {
    pub rule: String,
    pub criterion: String,
    /// `None` if one of its figures has no value.
    pub holds: Option<bool>,
}

/// The figures that only one statistic has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Details {
    Rate {
        interval: IntervalMethod,
        correct: u64,
        scored: u64,
    },
    Did {
        interval: IntervalMethod,
        cells: IndexMap<String, CellMean>,
        families: Vec<FamilyChange>,
        #[serde(flatten)]
        bootstrap: Option<Bootstrap>,
    },
    External {
        /// As the scorer wrote them, so that a count stays an integer.
        metrics: IndexMap<String, Option<Number>>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Bootstrap {
    pub seed: u64,
    pub resamples: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct CellMean {
    pub mean: Option<f64>,
    pub correct: u64,
    pub scored: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FamilyChange {
    pub family: String,
    /// `treated` or `control`.
    pub group: String,
    pub pre: Option<f64>,
    pub post: Option<f64>,
    pub change: Option<f64>,
    pub pre_scored: u64,
    pub post_scored: u64,
    pub unscorable: u64,
}

#[derive(Serialize)]
struct NamedCell<'a> {
    cell: &'a str,
    #[serde(flatten)]
    mean: &'a CellMean,
}

pub(super) fn is_reserved(name: &str) -> bool {
    RESERVED.iter().any(|reserved| name.eq_ignore_ascii_case(reserved))
}

impl Decision {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Keep => "keep",
            Self::Revert => "revert",
            Self::Inconclusive => "inconclusive",
        }
    }
}

impl TypedResult for ReadoutResult {
    fn outline(&self, outline: &mut Outline<'_>) {
        if let Some(scoring) = &self.scoring {
            scoring.outline_figures(outline);
        }
        outline.fact("followed_at", self.followed_at).fact("gap_seconds", self.gap_seconds);
        outline.fact("refrozen", self.refrozen);
        if let Some(scoring) = &self.scoring {
            scoring.outline_tables(outline);
        }
        if let Some(Frozen { at, by, digest, times }) = &self.frozen {
            let digest: String = digest.chars().take(16).collect();
            outline.section("frozen").fact("at", at).fact("by", by).fact("digest", digest).fact("times", times);
        }
        self.sources.outline(outline);
    }

    fn purged(self, purge: &Purge<'_>) -> Self {
        let Self { scoring, followed_at, gap_seconds, refrozen, frozen, sources } = self;
        let scoring = scoring.map(|scoring| scoring.purged(purge));
        Self { scoring, followed_at, gap_seconds, refrozen, frozen, sources }
    }

    fn snapshots(&self) -> &[Source] {
        &self.sources.snapshots
    }
}

impl Scoring {
    fn outline_figures(&self, outline: &mut Outline<'_>) {
        outline.fact("estimate", self.estimate).fact("low", self.low).fact("high", self.high);
        outline.fact("score", self.score).fact("rows", self.rows).fact("decision", self.decision);
        outline.fact("statistic", self.statistic).fact("unscorable", self.unscorable);
        outline.fact("baseline_rows", self.baseline_rows);
        match &self.details {
            Some(rate @ Details::Rate { .. }) => {
                outline.facts(rate);
            }
            Some(Details::Did { interval, bootstrap, .. }) => {
                outline.fact("interval", interval).facts(bootstrap);
            }
            Some(Details::External { .. }) | None => {}
        }
        outline.fact("notes", &self.notes);
    }

    fn outline_tables(&self, outline: &mut Outline<'_>) {
        match &self.details {
            Some(Details::Did { cells, families, .. }) => {
                outline.section("cells").figures(cells.iter().map(|(cell, mean)| NamedCell { cell, mean }));
                outline.section("families").figures(families);
            }
            Some(Details::External { metrics }) => {
                outline.section("metrics").facts(metrics);
            }
            Some(Details::Rate { .. }) | None => {}
        }
        outline.section("criteria").figures(self.criteria.iter().flatten());
    }

    fn purged(self, purge: &Purge<'_>) -> Self {
        let criteria = self.criteria.as_deref().unwrap_or_default();
        Self {
            estimate: self.estimate,
            low: self.low,
            high: self.high,
            score: self.score,
            rows: self.rows,
            decision: self.decision,
            statistic: self.statistic,
            unscorable: self.unscorable,
            baseline_rows: self.baseline_rows,
            format: self.format,
            details: self.details.map(|details| details.purged(purge, criteria)),
            criteria: self.criteria,
            // They can name families and metrics.
            notes: self.notes.and(Some(Vec::new())),
        }
    }
}

impl Details {
    fn purged(self, purge: &Purge<'_>, criteria: &[Tested]) -> Self {
        match self {
            Self::Rate { interval, correct, scored } => Self::Rate { interval, correct, scored },
            Self::Did { interval, cells, families, bootstrap } => {
                let renamed = |(index, old): (usize, FamilyChange)| {
                    let FamilyChange { family, group, pre, post, change, pre_scored, post_scored, unscorable } = old;
                    let family = purge.family(family, index);
                    FamilyChange { family, group, pre, post, change, pre_scored, post_scored, unscorable }
                };
                Self::Did {
                    interval,
                    cells,
                    families: families.into_iter().enumerate().map(renamed).collect(),
                    bootstrap,
                }
            }
            Self::External { metrics } => {
                // A scorer may name its figures after rows, as in `by_user.ada`.
                let renamed = |(index, (name, figure)): (usize, (String, Option<Number>))| {
                    let is_tested = criteria.iter().any(|tested| tested.criterion.contains(&name));
                    let stays = is_reserved(&name) || is_tested || purge.keeps(&name);
                    (if stays { name } else { format!("metric {}", index + 1) }, figure)
                };
                Self::External { metrics: metrics.into_iter().enumerate().map(renamed).collect() }
            }
        }
    }
}
