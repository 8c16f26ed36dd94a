//! Rates, differences and their intervals.

mod beta;
mod cr2;
mod did;
mod generator;
mod paired;
mod rate;
mod sample;
mod student;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use did::{Family, Trial};
pub use generator::Generator;
pub use paired::{Difference, Outcomes, arm, paired};
pub use rate::{rate, wilson};
pub use sample::Observation;

/// A 95% interval, on the scale of its estimate.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    fn around(centre: f64, half: f64) -> Self {
        Self { low: without_residue(centre - half), high: without_residue(centre + half) }
    }

    /// The least interval that holds both.
    fn joined(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }
}

/// How an interval was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Wilson,
    KornGraubard,
    Jeffreys,
    AgrestiMin,
    /// Student's t on items, or Welch's on families.
    T,
    Cr2,
    Bootstrap,
}

/// Why an interval may hold the truth less often than it claims, where no method could do better.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caution {
    /// Nothing shows how far families differ, so the interval speaks only for this one.
    OneFamily,
    /// A family in which the outcome is common may well be missing from the sample.
    RareInFewFamilies,
    /// A few extreme values carry the mean.
    Skewed,
    /// Every value is the same.
    NoSpread,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub value: f64,
    /// `None` with too little to judge the spread by.
    pub interval: Option<Interval>,
    pub method: Method,
    pub caution: Option<Caution>,
}

impl Estimate {
    /// The interval of this less an independent `other`, made from their own two as Newcombe's is.
    pub fn less(&self, other: &Self) -> Option<Interval> {
        let own = self.interval?;
        let theirs = other.interval?;
        let difference = self.value - other.value;
        Some(Interval {
            low: difference - f64::hypot(self.value - own.low, theirs.high - other.value),
            high: difference + f64::hypot(own.high - self.value, other.value - theirs.low),
        })
    }
}

/// Correct answers out of those that could be scored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tally {
    pub correct: u64,
    pub total: u64,
}

impl Tally {
    pub fn rate(self) -> Option<f64> {
        (self.total > 0).then(|| self.correct as f64 / self.total as f64)
    }
}

impl std::ops::Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { correct: self.correct + other.correct, total: self.total + other.total }
    }
}

/// (0.8 - 0.7) - (0.2 - 0.1) is 8e-17 in floating point, which would pass for a gain.
fn without_residue(value: f64) -> f64 {
    if value.abs() < 1e-14 { 0.0 } else { value }
}
