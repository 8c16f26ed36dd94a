//! Rates, differences and their intervals.

mod did;
mod generator;
mod student;

use serde::{Deserialize, Serialize};

pub use did::{Family, Trial};
pub use generator::Generator;

/// The normal distribution's 97.5th percentile.
const Z: f64 = 1.959_963_984_540_054;

/// A 95% interval, on the scale of its estimate.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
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

/// The 95% Wilson interval of a rate, as fractions. `None` with no trials, or with more successes than trials.
pub fn wilson(successes: u64, total: u64) -> Option<Interval> {
    if total == 0 || successes > total {
        return None;
    }
    let hits = successes as f64;
    let trials = total as f64;
    let centre = (hits + Z * Z / 2.0) / (trials + Z * Z);
    let half = Z * (hits * (trials - hits) / trials + Z * Z / 4.0).sqrt() / (trials + Z * Z);
    // Rounding would leave these a hair from 0 and 1, on either side.
    let low = if successes == 0 { 0.0 } else { centre - half };
    let high = if successes == total { 1.0 } else { centre + half };
    Some(Interval { low, high })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wilson_gives_the_known_interval() {
        let Interval { low, high } = wilson(41, 45).unwrap();
        assert_eq!(((low * 100.0).round(), (high * 100.0).round()), (79.0, 96.0));
    }

    #[test]
    fn wilson_is_exact_at_the_ends_and_absent_without_trials() {
        assert_eq!((wilson(0, 7).unwrap().low, wilson(7, 7).unwrap().high), (0.0, 1.0));
        assert_eq!((wilson(0, 0), wilson(2, 1)), (None, None));
    }
}
