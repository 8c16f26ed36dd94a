//! What each statistic hands back to be decided on.

use serde_json::Number;

use super::criteria::Figures;
use super::result::{Details, Metrics};
use crate::headline::Headline;
use crate::stats::{Caution, Estimate, Interval};

/// What a statistic made of the rows.
pub(super) struct Measured {
    pub headline: Headline,
    pub summary: String,
    /// More figures for the criteria to name.
    pub figures: Figures,
    pub details: Details,
    pub notes: Vec<String>,
}

/// The rows from `run` or `sql`, and the unscorable answers of the baseline too. A scorer need not give them.
#[derive(Debug, Clone, Copy)]
pub(super) struct Counts {
    pub rows: Option<u64>,
    pub unscorable: Option<u64>,
}

pub(super) fn figures_of(metrics: &Metrics) -> Figures {
    metrics.iter().map(|(name, number)| (name.clone(), number.as_ref().and_then(Number::as_f64))).collect()
}

/// Writes one metric's figures, each as `NAME.FIGURE`.
pub(super) struct MetricWriter<'a> {
    pub metrics: &'a mut Metrics,
    pub name: &'a str,
}

impl MetricWriter<'_> {
    pub fn figure(&mut self, figure: &str, value: Option<f64>) {
        self.metrics.insert(format!("{}.{figure}", self.name), value.and_then(Number::from_f64));
    }

    pub fn count(&mut self, figure: &str, count: u64) {
        self.metrics.insert(format!("{}.{figure}", self.name), Some(count.into()));
    }

    pub fn estimate(&mut self, estimate: Option<Estimate>) {
        let interval = estimate.and_then(|estimate| estimate.interval);
        self.figure("estimate", estimate.map(|estimate| estimate.value));
        self.figure("low", interval.map(|Interval { low, .. }| low));
        self.figure("high", interval.map(|Interval { high, .. }| high));
    }
}

/// `outcome` names what may be rare.
pub(super) fn caution_in_words(caution: Caution, outcome: &str) -> String {
    match caution {
        Caution::OneFamily => "the rows are of one family, so the interval speaks for that family alone".to_owned(),
        Caution::RareInFewFamilies => format!(
            "the interval may be too narrow: {outcome} is rare and the families are few, \
             so no method can promise 95%; add families"
        ),
        Caution::Skewed => {
            "the interval may be too narrow: a few extreme items carry the mean, so no method can promise 95%"
                .to_owned()
        }
        Caution::NoSpread => "the interval has no width, as the differences are all alike".to_owned(),
    }
}
