//! Difference in differences between treated and control families, with intervals that keep each family whole.

use super::{Generator, Interval, Tally, student};

const MOST_RESAMPLES: usize = 10_000;
const FEWEST_RESAMPLES: usize = 400;
/// Past this many draws the bootstrap takes fewer resamples. By then the interval is about a point wide.
const DRAW_BUDGET: usize = 150_000_000;

/// The answers of one family, or of several added together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Family {
    pub pre: Tally,
    pub post: Tally,
}

impl Family {
    /// `None` unless both phases have answers.
    pub fn change(self) -> Option<f64> {
        Some(self.post.rate()? - self.pre.rate()?)
    }

    fn sum(families: impl Iterator<Item = Self>) -> Self {
        families.fold(Self::default(), |sum, next| Self { pre: sum.pre + next.pre, post: sum.post + next.post })
    }
}

/// Two groups, each with at least one family, and each family with answers in both phases.
#[derive(Debug, Clone)]
pub struct Trial {
    treated: Vec<Family>,
    control: Vec<Family>,
}

impl Trial {
    /// Leaves out the families that have no change. `None` if that empties a group.
    pub fn new(mut treated: Vec<Family>, mut control: Vec<Family>) -> Option<Self> {
        for group in [&mut treated, &mut control] {
            group.retain(|family| family.change().is_some());
            // Neither the order of the rows nor the families' names may reach the seeded draws.
            group.sort_unstable();
        }
        (!treated.is_empty() && !control.is_empty()).then_some(Self { treated, control })
    }

    /// All the treated answers, and all the controls'.
    pub fn cells(&self) -> [Family; 2] {
        [&self.treated, &self.control].map(|group| Family::sum(group.iter().copied()))
    }

    /// The treated change less the controls' change, as a fraction. Every answer weighs the same.
    pub fn estimate(&self) -> f64 {
        difference(self.cells())
    }

    /// The estimate as a percentage of the room that the treated families had to improve. `None` if they had none.
    pub fn score(&self) -> Option<f64> {
        let Tally { correct, total } = self.cells()[0].pre;
        (correct < total).then(|| 100.0 * self.estimate() * total as f64 / (total - correct) as f64)
    }

    pub fn resamples(&self) -> usize {
        (DRAW_BUDGET / (self.treated.len() + self.control.len())).clamp(FEWEST_RESAMPLES, MOST_RESAMPLES)
    }

    /// The 95% percentile interval from resampling whole families within each group. `None` if a group has only one.
    pub fn bootstrap(&self, seed: u64) -> Option<Interval> {
        self.has_spread().then(|| {
            let mut generator = Generator::new(seed);
            let treated = Urn::of(&self.treated);
            let control = Urn::of(&self.control);
            let mut estimates: Vec<f64> = (0..self.resamples())
                .map(|_| difference([treated.resample(&mut generator), control.resample(&mut generator)]))
                .collect();
            let tail = estimates.len() / 40;
            let last = estimates.len() - 1;
            let mut ranked = |rank| *estimates.select_nth_unstable_by(rank, f64::total_cmp).1;
            Interval { low: ranked(tail), high: ranked(last - tail) }
        })
    }

    /// Welch's 95% interval on the families' changes, in which every family weighs the same.
    /// `None` if a group has only one.
    pub fn welch(&self) -> Option<Interval> {
        self.has_spread().then(|| {
            let treated = Changes::of(&self.treated);
            let control = Changes::of(&self.control);
            let variance = treated.variance_of_mean + control.variance_of_mean;
            let share = |group: &Changes| (group.variance_of_mean / variance).powi(2) / group.freedom;
            let freedom = 1.0 / (share(&treated) + share(&control));
            let half = if variance > 0.0 { student::critical_value(freedom) * variance.sqrt() } else { 0.0 };
            let centre = treated.mean - control.mean;
            Interval { low: without_residue(centre - half), high: without_residue(centre + half) }
        })
    }

    fn has_spread(&self) -> bool {
        self.treated.len() > 1 && self.control.len() > 1
    }
}

/// A group with equal families stored once, so that a large one stays in the processor's cache.
struct Urn {
    distinct: Vec<Family>,
    members: Vec<u32>,
}

impl Urn {
    fn of(sorted: &[Family]) -> Self {
        let mut urn = Self { distinct: Vec::new(), members: Vec::new() };
        for (index, equal) in (0..).zip(sorted.chunk_by(|a, b| a == b)) {
            urn.distinct.push(equal[0]);
            urn.members.extend(std::iter::repeat_n(index, equal.len()));
        }
        urn
    }

    fn resample(&self, generator: &mut Generator) -> Family {
        let size = self.members.len();
        Family::sum((0..size).map(|_| self.distinct[self.members[generator.below(size)] as usize]))
    }
}

struct Changes {
    mean: f64,
    variance_of_mean: f64,
    freedom: f64,
}

impl Changes {
    fn of(group: &[Family]) -> Self {
        let changes = group.iter().filter_map(|family| family.change());
        let count = group.len() as f64;
        let mean = changes.clone().sum::<f64>() / count;
        let squares: f64 = changes.map(|change| without_residue(change - mean).powi(2)).sum();
        Self { mean, variance_of_mean: squares / (count - 1.0) / count, freedom: count - 1.0 }
    }
}

fn difference(groups: [Family; 2]) -> f64 {
    let [treated, control] = groups.map(|group| group.change().unwrap_or(f64::NAN));
    without_residue(treated - control)
}

/// (0.8 - 0.7) - (0.2 - 0.1) is 8e-17 in floating point, which would pass for a gain.
fn without_residue(value: f64) -> f64 {
    if value.abs() < 1e-14 { 0.0 } else { value }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(families: &[[u64; 4]]) -> Vec<Family> {
        let tally = |correct, total| Tally { correct, total };
        families.iter().map(|&[a, b, c, d]| Family { pre: tally(a, b), post: tally(c, d) }).collect()
    }

    #[test]
    fn welch_matches_scipy_with_unequal_groups() {
        let treated = group(&[[1, 10, 9, 10], [2, 8, 3, 8], [0, 5, 4, 6]]);
        let control = group(&[[5, 10, 5, 10], [6, 10, 7, 10], [3, 4, 2, 4], [1, 2, 2, 3], [4, 9, 4, 9]]);
        let Interval { low, high } = Trial::new(treated, control).unwrap().welch().unwrap();
        let expected_low = -0.257051866863;
        let expected_high = 1.311496311307;
        assert!((low - expected_low).abs() < 1e-9 && (high - expected_high).abs() < 1e-9, "{low} {high}");
    }

    #[test]
    fn equal_changes_differ_by_exactly_nothing() {
        let trial = Trial::new(group(&[[7, 10, 8, 10]; 3]), group(&[[1, 10, 2, 10]; 3])).unwrap();
        let nothing = Some(Interval { low: 0.0, high: 0.0 });
        assert_eq!((trial.estimate(), trial.bootstrap(0), trial.welch()), (0.0, nothing, nothing));
    }

    #[test]
    fn one_family_in_a_group_gives_no_interval() {
        let trial = Trial::new(group(&[[1, 4, 3, 4]]), group(&[[1, 4, 1, 4], [1, 4, 2, 4]])).unwrap();
        assert_eq!((trial.estimate(), trial.score()), (0.375, Some(50.0)));
        assert_eq!((trial.bootstrap(0), trial.welch()), (None, None));
    }
}
