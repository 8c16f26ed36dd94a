//! Difference in differences between treated and control families, with intervals that keep each family whole.

use super::cr2::{self, Spread, Sums};
use super::{Caution, Generator, Interval, Tally, student, without_residue};

const MOST_RESAMPLES: usize = 10_000;
const FEWEST_RESAMPLES: usize = 400;
/// Past this many draws the bootstrap takes fewer resamples. By then the interval is about a point wide.
const DRAW_BUDGET: usize = 150_000_000;
/// Fewer treated families than this lack, more than one time in 25, a kind that one family in four is of.
const MANY_FAMILIES: usize = 12;
/// A family shows an effect if its change is this many of its standard errors from the controls'.
const CLEAR_EFFECT: f64 = 2.5;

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

    /// Whether the families of each group have the same numbers of answers.
    pub fn is_balanced(&self) -> bool {
        let sizes = |family: &Family| (family.pre.total, family.post.total);
        [&self.treated, &self.control].iter().all(|group| group.iter().all(|family| sizes(family) == sizes(&group[0])))
    }

    /// The 95% interval on each group's CR2 variance, joined as Welch joins two. In a balanced trial it is Welch's t
    /// on the families' changes. `None` if a group has only one family.
    pub fn welch(&self) -> Option<Interval> {
        self.has_spread().then(|| {
            let Spread { variance, freedom } = self.spread(1.0);
            Interval::around(self.estimate(), student::critical_value(freedom) * variance.sqrt())
        })
    }

    /// A few families that show no effect, together or singly, look the same whether there is none or only families
    /// that were not drawn have one. No interval can allow for that.
    pub fn caution(&self) -> Option<Caution> {
        let Interval { low, high } = self.welch()?;
        let controls = self.cells()[1].change()?;
        let shows_effect = |family: &Family| {
            // A yes or no has a variance of at most a quarter.
            let error = (0.25 / family.pre.total as f64 + 0.25 / family.post.total as f64).sqrt();
            family.change().is_some_and(|change| (change - controls).abs() > CLEAR_EFFECT * error)
        };
        let shows_none = low < 0.0 && 0.0 < high && !self.treated.iter().any(shows_effect);
        (shows_none && self.treated.len() < MANY_FAMILIES).then_some(Caution::RareInFewFamilies)
    }

    /// Fieller's 95% interval of the score, which allows for the error in the pretest that it is divided by. It holds
    /// 0 just when [`Self::welch`] does. `None` also if the pretest may be 100%, which leaves the score unbounded.
    pub fn score_interval(&self) -> Option<Interval> {
        self.has_spread().then_some(())?;
        let gain = self.estimate();
        let room = 1.0 - self.cells()[0].pre.rate()?;
        // A ratio r fits if gain - r * room is within its error of 0. That counts the pretest 1 - r times, so its
        // variance is a quadratic in r, which three points give.
        let [before, at_zero, after] = [2.0, 1.0, 0.0].map(|pretest| self.spread(pretest));
        let critical = student::critical_value(at_zero.freedom).powi(2);
        let square = room * room - critical * ((before.variance + after.variance) / 2.0 - at_zero.variance);
        let linear = gain * room + critical * (after.variance - before.variance) / 4.0;
        let constant = gain * gain - critical * at_zero.variance;
        let half = without_residue(linear * linear - square * constant).max(0.0).sqrt();
        (without_residue(square) > 0.0).then(|| Interval::around(100.0 * linear / square, 100.0 * half / square))
    }

    /// Of the estimate, with the treated pretest counted this many times.
    fn spread(&self, pretest: f64) -> Spread {
        let treated = spread_of_change(&self.treated, pretest);
        let control = spread_of_change(&self.control, 1.0);
        let variance = treated.variance + control.variance;
        if variance == 0.0 {
            return Spread { variance, freedom: treated.freedom + control.freedom };
        }
        let share = |group: Spread| (group.variance / variance).powi(2) / group.freedom;
        Spread { variance, freedom: 1.0 / (share(treated) + share(control)) }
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

pub(super) fn spread_of_change(group: &[Family], pretest: f64) -> Spread {
    let whole = Family::sum(group.iter().copied());
    let sums = |own: Tally, all: Tally| {
        let rows = own.total as f64;
        let residuals = own.correct as f64 - rows * all.correct as f64 / all.total as f64;
        Sums { rows, weights: rows, squares: rows, residuals, weighted_residuals: residuals }
    };
    let families = group.iter().map(|family| [sums(family.pre, whole.pre), sums(family.post, whole.post)]);
    cr2::spread(families, [-pretest, 1.0])
}

fn difference(groups: [Family; 2]) -> f64 {
    let [treated, control] = groups.map(|group| group.change().unwrap_or(f64::NAN));
    without_residue(treated - control)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(families: &[[u64; 4]]) -> Vec<Family> {
        let tally = |correct, total| Tally { correct, total };
        families.iter().map(|&[a, b, c, d]| Family { pre: tally(a, b), post: tally(c, d) }).collect()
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
