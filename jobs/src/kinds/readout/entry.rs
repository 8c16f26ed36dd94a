//! One row as the statistics take it, and the columns that it is read from.

use std::collections::HashMap;

use anyhow::ensure;

use super::cells::{self, Mark};
use super::spot::Spot;
use crate::headline::Statistic;
use crate::judged::UNSCORABLE;
use crate::rows::{Cell, Row};

/// The columns that say how a trial was laid out. No metric can be one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Column {
    Family,
    Phase,
    Group,
    Item,
    Arm,
    Repeat,
    Weight,
}

/// In the order of [`Column`].
pub const DESIGN: [&str; 7] = ["family", "phase", "group", "item", "arm", "repeat", "weight"];

/// What says whether a row is correct.
#[derive(Debug, Clone, Copy)]
pub enum Marks<'a> {
    /// The columns in `metrics`, or else `correct`.
    Columns,
    /// Its `label` is one of these, in any letter case. A row that has no label, or that of "unscorable", is unscorable.
    Labels(&'a [String]),
}

/// The columns to read: the metrics, then those that the statistic needs, then those that it can use.
pub struct Layout<'a> {
    statistic: Statistic,
    marks: Marks<'a>,
    pub names: Vec<&'a str>,
    pub required: usize,
    metrics: usize,
    /// Of each of [`DESIGN`], in `names`.
    positions: [Option<usize>; DESIGN.len()],
}

impl<'a> Layout<'a> {
    pub fn new(statistic: Statistic, metrics: &[&'a str], marks: Marks<'a>) -> Self {
        use Column::{Arm, Family, Group, Item, Phase, Repeat, Weight};
        let (needed, optional): (&[Column], &[Column]) = match statistic {
            Statistic::Rate => (&[], &[Family, Phase, Item, Weight]),
            Statistic::Did => (&[Family, Phase, Group], &[Item, Weight]),
            Statistic::Paired => (&[Item, Arm], &[Repeat, Family, Weight]),
            Statistic::External => (&[], &[Family, Phase, Item]),
        };
        let mut names = match marks {
            Marks::Columns => metrics.to_vec(),
            Marks::Labels(_) => vec!["label"],
        };
        let metrics = names.len();
        let mut positions = [None; DESIGN.len()];
        for column in needed.iter().chain(optional) {
            positions[*column as usize] = Some(names.len());
            names.push(DESIGN[*column as usize]);
        }
        let required = if statistic == Statistic::External { 0 } else { metrics + needed.len() };
        Self { statistic, marks, names, required, metrics, positions }
    }

    pub fn cell<'r>(&self, row: &Row<'r>, column: Column) -> Cell<'r> {
        self.positions[column as usize].map_or(Cell::Null, |position| row.get(position))
    }

    /// The cells that may hold any number, with their columns' names.
    pub fn numbers<'r>(&self, row: &Row<'r>) -> impl Iterator<Item = (&'a str, Cell<'r>)> {
        let has_numbers = self.statistic == Statistic::Paired && matches!(self.marks, Marks::Columns);
        let metrics = if has_numbers { 0..self.metrics } else { 0..0 };
        metrics.chain(self.positions[Column::Weight as usize]).map(move |wanted| (self.names[wanted], row.get(wanted)))
    }

    /// One for each metric.
    pub fn marks(&self, row: &Row<'_>) -> impl Iterator<Item = anyhow::Result<Mark>> {
        (0..self.metrics).map(move |metric| self.mark(row, metric))
    }

    fn mark(&self, row: &Row<'_>, metric: usize) -> anyhow::Result<Mark> {
        let cell = row.get(metric);
        let name = self.names[metric];
        match (self.marks, self.statistic) {
            (Marks::Labels(_), _) if cell.is_blank() || cell.text().eq_ignore_ascii_case(UNSCORABLE) => {
                Ok(Mark::Unscorable)
            }
            (Marks::Labels(correct), _) => {
                let label = cell.text().to_lowercase();
                Ok(Mark::Value(correct.iter().any(|known| known.trim().to_lowercase() == label).into()))
            }
            (_, Statistic::Rate | Statistic::Did) => cells::yes_or_no(name, cell),
            (_, Statistic::Paired) => cells::any_number(name, cell, row.header().delimiter),
            // Only the scorer knows what its answers mean. Here the unscorable are just counted.
            (_, Statistic::External) if row.header().position(metric).is_none() => Ok(Mark::Inapplicable),
            (_, Statistic::External) => Ok(cells::yes_or_no(name, cell).unwrap_or(Mark::Inapplicable)),
        }
    }
}

pub struct Entry<'a> {
    pub layout: &'a Layout<'a>,
    pub row: &'a Row<'a>,
    pub spot: Spot,
    /// In lower case. It may be empty.
    pub family: &'a str,
    /// In the order of the metrics.
    pub marks: &'a [Mark],
    /// 1 if the rows have no weights.
    pub weight: f64,
}

impl Entry<'_> {
    pub fn cell(&self, column: Column) -> Cell<'_> {
        self.layout.cell(self.row, column)
    }

    pub fn choice(&self, column: Column, words: [&str; 2]) -> anyhow::Result<usize> {
        cells::choice(DESIGN[column as usize], words, self.cell(column))
    }

    /// The metrics that it has a value for, by index. A row of no weight has none.
    pub fn values(&self) -> impl Iterator<Item = (usize, f64)> {
        self.marks.iter().enumerate().filter_map(|(metric, mark)| match mark {
            Mark::Value(value) if self.weight > 0.0 => Some((metric, *value)),
            _ => None,
        })
    }
}

/// Numbers names from 0, in the order in which they first come.
#[derive(Default)]
pub struct Numbering(HashMap<Box<str>, u32>);

impl Numbering {
    pub fn of(&mut self, name: &str) -> anyhow::Result<u32> {
        if let Some(number) = self.0.get(name) {
            return Ok(*number);
        }
        let next = self.0.len();
        ensure!(next < u32::MAX as usize, "there are more than {next} different names");
        self.0.insert(name.into(), next as u32);
        Ok(next as u32)
    }

    /// `None` for a blank name.
    pub fn unless_blank(&mut self, name: &str) -> anyhow::Result<Option<u32>> {
        (!name.is_empty()).then(|| self.of(name)).transpose()
    }
}
