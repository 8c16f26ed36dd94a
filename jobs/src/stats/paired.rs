//! The mean of items' differences between two arms, with its interval and its test.

use super::sample::{Observation, Sample};
use super::{Caution, Estimate, Interval, Method, beta, rate, student};

/// What the differences were taken between.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcomes {
    /// One yes or no in each arm.
    Single,
    /// The means of several.
    Repeated,
    Numbers,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Difference {
    pub estimate: Estimate,
    /// The two-sided p-value of no difference.
    pub p: Option<f64>,
}

/// Each value is an item's treated mean less its control mean. `None` with no items.
pub fn paired(items: &[Observation], outcomes: Outcomes) -> Option<Difference> {
    let sample = Sample::of(items)?;
    let is_simple = sample.is_simple();
    let is_numeric = outcomes == Outcomes::Numbers;
    let method = match (is_simple, is_numeric) {
        (true, true) => Method::T,
        (true, false) => Method::AgrestiMin,
        (false, _) => Method::Cr2,
    };
    // With families or weights, yes or no takes both: the interval is never narrower than independent items allow.
    let mut fits = Vec::new();
    if items.len() > 1 {
        fits.extend((method != Method::AgrestiMin).then(|| robust(&sample)));
        fits.extend((!is_numeric).then(|| agresti_min(&sample)));
    }
    let mut interval = fits.iter().map(Fit::interval).reduce(Interval::joined);
    if !is_numeric {
        interval = interval.map(|Interval { low, high }| Interval { low: low.max(-1.0), high: high.min(1.0) });
    }
    let p = if is_simple && outcomes == Outcomes::Single {
        Some(mcnemar(items))
    } else {
        fits.iter().filter_map(Fit::p).reduce(f64::max)
    };
    let mut caution = sample.caution(|difference| difference != 0.0);
    if is_numeric && let Some(fit) = fits.first() {
        caution = if fit.error == 0.0 { Some(Caution::NoSpread) } else { caution.or(skew(&sample)) };
    }
    Some(Difference { estimate: Estimate { value: sample.mean, interval, method, caution }, p })
}

/// The interval of one arm's mean. Each value is an item's mean in that arm, of about this many `repeats`.
pub fn arm(items: &[Observation], outcomes: Outcomes, repeats: f64) -> Option<Interval> {
    let several = || Sample::of(items).filter(|_| items.len() > 1);
    match outcomes {
        Outcomes::Single => rate::rate(items)?.interval,
        Outcomes::Repeated => several().map(|sample| rate::korn_graubard(&sample, repeats)),
        Outcomes::Numbers => several().map(|sample| robust(&sample).interval()),
    }
}

/// A t distribution for the true difference.
struct Fit {
    centre: f64,
    error: f64,
    freedom: f64,
}

impl Fit {
    fn interval(&self) -> Interval {
        Interval::around(self.centre, student::critical_value(self.freedom) * self.error)
    }

    fn p(&self) -> Option<f64> {
        (self.error > 0.0).then(|| student::both_tails(self.centre / self.error, self.freedom))
    }
}

/// For independent items of equal weight, this is the paired t.
fn robust(sample: &Sample<'_>) -> Fit {
    let spread = sample.spread();
    // CR2 is unbiased if rows are independent, and too small if a large family's items all move together.
    let variance = spread.variance.max(sample.spread_of_families().variance);
    Fit { centre: sample.mean, error: variance.sqrt(), freedom: spread.freedom }
}

/// Adds half an item of each kind: yes in one arm, in the other, in both and in neither. They weigh as much as
/// the items that the variance comes from, which are the heavy ones.
fn agresti_min(sample: &Sample<'_>) -> Fit {
    let added = sample.moment(3) / sample.moment(2);
    let weight = sample.weight + 2.0 * added;
    let centre = sample.mean * sample.weight / weight;
    let seen: f64 = sample.rows.iter().map(|item| (item.weight * (item.value - centre)).powi(2)).sum();
    let squares = seen + added * added * (1.0 + 2.0 * centre * centre);
    Fit { centre, error: squares.sqrt() / weight, freedom: (sample.kish_size() - 1.0).max(1.0) }
}

/// The exact test: could the items that differ have split so unevenly by the toss of a coin?
fn mcnemar(items: &[Observation]) -> f64 {
    let gained = items.iter().filter(|item| item.value > 0.0).count() as f64;
    let lost = items.iter().filter(|item| item.value < 0.0).count() as f64;
    if gained == lost { 1.0 } else { (2.0 * beta::below(0.5, gained.max(lost), gained.min(lost) + 1.0)).min(1.0) }
}

fn skew(sample: &Sample<'_>) -> Option<Caution> {
    let moment =
        |power| -> f64 { sample.rows.iter().map(|item| (item.weight * (item.value - sample.mean)).powi(power)).sum() };
    // The squared skewness of the mean, which is that of the values over their number.
    let of_mean = (moment(3) / moment(2).powf(1.5)).powi(2);
    // Cochran's rule wants 25 values for each unit of squared skewness. Among few, chance alone gives 24 / n.
    let is_beyond_chance = of_mean * sample.kish_size().powi(2) > 24.0;
    (25.0 * of_mean > 1.0 && is_beyond_chance).then_some(Caution::Skewed)
}
