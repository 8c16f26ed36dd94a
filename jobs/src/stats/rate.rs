//! The share of answers that are yes, with the interval that fits how the rows were drawn.

use super::sample::{Observation, Sample};
use super::{Estimate, Interval, Method, Tally, beta, student};

/// The normal distribution's 97.5th percentile.
const Z: f64 = 1.959_963_984_540_054;
/// Rows of one weight are taken for a stratum if there are no more weights than this,
const MOST_STRATA: usize = 8;
/// and the heaviest is at least this many times the lightest.
const VERY_UNEQUAL: f64 = 3.0;
/// A small stratum has so few possible counts that with tails of 2.5% one true rate in six is held under 93.5% of the
/// time. These make that one in twenty-five, for 4% more width.
const STRATUM_TAIL: f64 = 0.02;

/// Each value is 0 or 1. `None` with no rows.
pub fn rate(rows: &[Observation]) -> Option<Estimate> {
    let sample = Sample::of(rows)?;
    let value = sample.mean;
    let stratified = strata(rows).map(|strata| jeffreys(&strata, value));
    let (method, interval) = match stratified {
        None if sample.is_simple() => (Method::Wilson, wilson(tally(rows).correct, rows.len() as u64)?),
        None => (Method::KornGraubard, korn_graubard(&sample, 1.0)),
        Some(jeffreys) if sample.has_families => (Method::KornGraubard, korn_graubard(&sample, 1.0).joined(jeffreys)),
        Some(jeffreys) => (Method::Jeffreys, jeffreys),
    };
    let rarer = if value <= 0.5 { 1.0 } else { 0.0 };
    Some(Estimate { value, interval: Some(interval), method, caution: sample.caution(|value| value == rarer) })
}

fn tally(rows: &[Observation]) -> Tally {
    Tally { correct: rows.iter().filter(|row| row.value == 1.0).count() as u64, total: rows.len() as u64 }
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

/// Clopper and Pearson's interval, for as many independent rows as these are worth. A row may be the mean of several
/// answers.
pub(super) fn korn_graubard(sample: &Sample<'_>, answers_each: f64) -> Interval {
    let rate = sample.mean;
    let spread = sample.spread();
    let most = sample.kish_size() * answers_each;
    // Rows that are all alike show no variance, and only their weights say what they are worth.
    let worth = if 0.0 < rate && rate < 1.0 { rate * (1.0 - rate) / spread.variance } else { sample.kish_size() };
    let if_independent = student::critical_value(sample.rows.len() as f64 - 1.0);
    let size = most.min(worth * (if_independent / student::critical_value(spread.freedom)).powi(2));
    let yes = size * rate;
    let no = size * (1.0 - rate);
    Interval {
        low: if yes > 0.0 { beta::quantile(0.025, yes, no + 1.0) } else { 0.0 },
        high: if no > 0.0 { beta::quantile(0.975, yes + 1.0, no) } else { 1.0 },
    }
}

struct Stratum {
    /// Of each row.
    weight: f64,
    tally: Tally,
}

/// `None` unless the weights are few and very unequal.
fn strata(rows: &[Observation]) -> Option<Vec<Stratum>> {
    let mut strata: Vec<Stratum> = Vec::new();
    for row in rows {
        let one = tally(std::slice::from_ref(row));
        match strata.iter().position(|stratum| stratum.weight == row.weight) {
            Some(index) => strata[index].tally = strata[index].tally + one,
            None if strata.len() == MOST_STRATA => return None,
            None => strata.push(Stratum { weight: row.weight, tally: one }),
        }
    }
    strata.sort_by(|a, b| a.weight.total_cmp(&b.weight));
    (strata.last()?.weight >= VERY_UNEQUAL * strata.first()?.weight).then_some(strata)
}

/// Jeffreys' interval within each stratum. The strata's distances to their ends add as standard errors do.
fn jeffreys(strata: &[Stratum], rate: f64) -> Interval {
    let population = |stratum: &Stratum| stratum.weight * stratum.tally.total as f64;
    let whole: f64 = strata.iter().map(population).sum();
    let mut below: f64 = 0.0;
    let mut above: f64 = 0.0;
    for stratum in strata {
        let yes = stratum.tally.correct as f64;
        let no = stratum.tally.total as f64 - yes;
        let own = yes / (yes + no);
        let share = population(stratum) / whole;
        if yes > 0.0 {
            below = below.hypot(share * (own - beta::quantile(STRATUM_TAIL, yes + 0.5, no + 0.5)));
        }
        if no > 0.0 {
            above = above.hypot(share * (beta::quantile(1.0 - STRATUM_TAIL, yes + 0.5, no + 0.5) - own));
        }
    }
    Interval { low: rate - below, high: rate + above }
}
