//! Values with their weights and families, and what they show of how they were drawn.

use super::cr2::{self, Spread, Sums};
use super::{Caution, without_residue};

/// An outcome seen in fewer families than this is rare, unless it is seen in all.
const FEWEST_SHOWING: usize = 5;
/// Among fewer families than this, so is one that has less than [`RARE`] of the weight.
const MANY_FAMILIES: usize = 30;
const RARE: f64 = 0.1;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Observation {
    pub value: f64,
    /// Above 0.
    pub weight: f64,
    /// Families are numbered from 0. A row that has none is independent of every other.
    pub family: Option<u32>,
}

pub(super) struct Sample<'a> {
    pub rows: &'a [Observation],
    pub weight: f64,
    pub mean: f64,
    /// There are several families, and one of them has several rows.
    pub has_families: bool,
    /// By number. Some may have no rows.
    families: Vec<Sums>,
    /// The families, and the rows that have none.
    units: usize,
}

impl<'a> Sample<'a> {
    /// `None` with no rows.
    pub fn of(rows: &'a [Observation]) -> Option<Self> {
        rows.first()?;
        let weight: f64 = rows.iter().map(|row| row.weight).sum();
        let mean = without_residue(rows.iter().map(|row| row.weight * row.value).sum::<f64>() / weight);
        let count = rows.iter().filter_map(|row| row.family).max().map_or(0, |last| last as usize + 1);
        let mut families = vec![Sums::default(); count];
        let mut units = 0;
        for row in rows {
            let Some(family) = row.family else {
                units += 1;
                continue;
            };
            let sums = &mut families[family as usize];
            units += usize::from(sums.rows == 0.0);
            *sums = sums.with(row.weight, row.value - mean);
        }
        Some(Self { rows, weight, mean, has_families: 1 < units && units < rows.len(), families, units })
    }

    /// The rows are independent, and weigh the same.
    pub fn is_simple(&self) -> bool {
        !self.has_families && self.rows.iter().all(|row| row.weight == self.rows[0].weight)
    }

    /// The sum of the weights, each raised to this power.
    pub fn moment(&self, power: i32) -> f64 {
        self.rows.iter().map(|row| row.weight.powi(power)).sum()
    }

    /// How many rows of equal weight these are worth.
    pub fn kish_size(&self) -> f64 {
        self.weight * self.weight / self.moment(2)
    }

    /// Of the mean. It takes at least two rows.
    pub fn spread(&self) -> Spread {
        cr2::spread(self.units().map(|sums| [sums]), [1.0])
    }

    /// The same, with each family taken as one row that has all its weight.
    pub fn spread_of_families(&self) -> Spread {
        let as_row = |sums: Sums| [Sums::default().with(sums.weights, sums.weighted_residuals / sums.weights)];
        cr2::spread(self.units().map(as_row), [1.0])
    }

    fn units(&self) -> impl Iterator<Item = Sums> + Clone {
        let families = self.families.iter().copied().filter(|sums| self.has_families && sums.rows > 0.0);
        let alone = self.rows.iter().filter(|row| !self.has_families || row.family.is_none());
        let alone = alone.map(|row| Sums::default().with(row.weight, row.value - self.mean));
        families.chain(alone)
    }

    /// What the families leave in doubt about an outcome that only some values are.
    pub fn caution(&self, is_outcome: impl Fn(f64) -> bool) -> Option<Caution> {
        if !self.has_families {
            return (self.units < self.rows.len()).then_some(Caution::OneFamily);
        }
        let mut seen = vec![false; self.families.len()];
        let mut showing = 0;
        let mut weight = 0.0;
        for row in self.rows.iter().filter(|row| is_outcome(row.value)) {
            let is_new = row.family.is_none_or(|family| !std::mem::replace(&mut seen[family as usize], true));
            showing += usize::from(is_new);
            weight += row.weight;
        }
        let is_rare =
            showing < FEWEST_SHOWING.min(self.units) || (self.units < MANY_FAMILIES && weight < RARE * self.weight);
        is_rare.then_some(Caution::RareInFewFamilies)
    }
}
