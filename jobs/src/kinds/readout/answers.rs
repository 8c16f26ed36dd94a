//! Reading a readout's rows: counting them, finding those that repeat, and handing each to the statistic.

use std::path::Path;

use anyhow::bail;

use super::cells::{self, Mark};
use super::decimals::Decimals;
use super::entry::{Column, Entry, Layout, Marks};
use super::measured::Measured;
use super::spot::{Part, Sources, Spot};
use super::{Spec, did, external, paired, rate};
use crate::headline::Statistic;
use crate::rows::{self, Columns, Row, Source};

#[derive(Debug, Clone, Copy, Default)]
pub struct Count {
    pub rows: u64,
    /// The rows in which a metric is unscorable.
    unscorable: u64,
    /// The first scored row that has a weight, and the first that has none.
    weighted: Option<Spot>,
    unweighted: Option<Spot>,
}

/// What each statistic keeps of the rows.
enum Gathered {
    Rate(rate::Rates),
    Did(did::Families),
    Paired(paired::Items),
    External,
}

pub struct Answers<'a> {
    spec: &'a Spec,
    sources: Sources<'a>,
    pub baseline: Count,
    pub run: Count,
    gathered: Gathered,
    first_unscorable: Option<Spot>,
    /// What tells each row from the others, in a form that takes the same room however long its names are.
    identities: Vec<([u64; 2], Spot)>,
    /// Of the file that is being read.
    decimals: Decimals,
    /// These two are used again for each row.
    family: String,
    marks: Vec<Mark>,
}

impl<'a> Answers<'a> {
    pub fn new(spec: &'a Spec, sources: Sources<'a>) -> Self {
        let metrics = spec.metric_names().len();
        let gathered = match spec.statistic {
            Statistic::Rate => Gathered::Rate(rate::Rates::new(metrics)),
            Statistic::Did => Gathered::Did(did::Families::default()),
            Statistic::Paired => Gathered::Paired(paired::Items::new(metrics)),
            Statistic::External => Gathered::External,
        };
        Self {
            spec,
            sources,
            baseline: Count::default(),
            run: Count::default(),
            gathered,
            first_unscorable: None,
            identities: Vec::new(),
            decimals: Decimals::default(),
            family: String::new(),
            marks: Vec::new(),
        }
    }

    pub fn read_baseline(&mut self) -> anyhow::Result<()> {
        let Some(source) = self.sources.baseline else { return Ok(()) };
        let spec = self.spec;
        // An earlier run's `judged.jsonl`.
        let has_labels = || rows::read(source, Columns { required: &["label"], optional: &[] }, |_| Ok(())).is_ok();
        let marks = if spec.is_judged() && has_labels() { Marks::Labels(&spec.correct) } else { Marks::Columns };
        let layout = Layout::new(spec.statistic, &spec.metric_names(), marks);
        rows::read(source, columns(&layout), |row| self.add(&layout, Part::Baseline, row))?;
        std::mem::take(&mut self.decimals).ensure_clear(source)
    }

    /// A query's rows are saved in `out`.
    pub fn read_run(&mut self, marks: Marks<'_>, out: &Path) -> anyhow::Result<()> {
        let Some(source) = self.sources.run else { return Ok(()) };
        let layout = Layout::new(self.spec.statistic, &self.spec.metric_names(), marks);
        let add = |row: &Row<'_>| self.add(&layout, Part::Run, row);
        match source {
            Source::Query { .. } => rows::save(source, columns(&layout), &out.join("rows.jsonl"), add).map(drop)?,
            Source::File(_) => rows::read(source, columns(&layout), add).map(drop)?,
        }
        std::mem::take(&mut self.decimals).ensure_clear(source)
    }

    fn add(&mut self, layout: &Layout<'_>, part: Part, row: &Row<'_>) -> anyhow::Result<()> {
        let spot = Spot { part, line: row.line() };
        self.marks.clear();
        for mark in layout.marks(row) {
            self.marks.push(mark?);
        }
        self.family.clear();
        cells::push_lower_case(&mut self.family, &layout.cell(row, Column::Family).text());
        let given = cells::weight(layout.cell(row, Column::Weight), row.header().delimiter)?;
        for (column, cell) in layout.numbers(row) {
            self.decimals.note(row, column, cell);
        }
        let count = if part == Part::Baseline { &mut self.baseline } else { &mut self.run };
        if self.marks.iter().any(|mark| matches!(mark, Mark::Value(_))) {
            count.check_weight(given.is_some(), spot, self.sources)?;
        }
        let weight = given.unwrap_or(1.0);
        let entry = Entry { layout, row, spot, family: &self.family, marks: &self.marks, weight };
        let identity = match &mut self.gathered {
            Gathered::Rate(rates) => {
                rates.add(&entry)?;
                // A rate's baseline may well have asked the same items.
                digest(&entry, part)
            }
            Gathered::Did(families) => {
                families.add(&entry, self.sources)?;
                digest(&entry, Part::Run)
            }
            Gathered::Paired(items) => Some(items.add(&entry, self.sources)?),
            Gathered::External => digest(&entry, part),
        };
        self.identities.extend(identity.map(|identity| (identity, spot)));
        count.rows += 1;
        if self.marks.contains(&Mark::Unscorable) {
            count.unscorable += 1;
            self.first_unscorable.get_or_insert(spot);
        }
        Ok(())
    }

    pub fn unscorable(&self) -> u64 {
        self.baseline.unscorable + self.run.unscorable
    }

    /// Why the answers cannot count, if rows repeat or too many went unread.
    pub fn flaw(&mut self) -> Option<String> {
        self.identities.sort_unstable();
        let repeats = self.identities.windows(2).filter(|pair| pair[0].0 == pair[1].0);
        if let Some(pair) = repeats.clone().min_by_key(|pair| pair[1].1) {
            let first = self.sources.location(pair[0].1);
            let again = self.sources.location(pair[1].1);
            let count = repeats.count();
            let same = match self.gathered {
                Gathered::Paired(_) => "item, arm and repeat",
                _ => "family, phase and item",
            };
            return Some(format!("repeated rows ({count}): {again} has the same {same} as {first}"));
        }
        let max_unscorable = self.spec.max_unscorable;
        if self.unscorable() <= max_unscorable {
            return None;
        }
        let first = self.first_unscorable?;
        Some(format!(
            "{} of {} answers are blank or unscorable, and max_unscorable is {max_unscorable}; the first is at {}",
            self.unscorable(),
            self.baseline.rows + self.run.rows,
            self.sources.location(first)
        ))
    }

    /// Why the answers cannot count, if some item was not asked in both arms.
    pub fn unpaired(&self) -> Option<String> {
        let Gathered::Paired(items) = &self.gathered else { return None };
        items.unpaired(self.sources)
    }

    /// `None` if what could be scored is too little to compute anything from.
    pub fn measure(&self, out: &Path) -> anyhow::Result<Option<Measured>> {
        match &self.gathered {
            Gathered::Rate(rates) => rates.measure(self.spec),
            Gathered::Did(families) => families.measure(self.spec, self.sources, out),
            Gathered::Paired(items) => Ok(items.measure(self.spec)),
            Gathered::External => external::measure(out).map(Some),
        }
    }
}

impl Count {
    fn check_weight(&mut self, has_weight: bool, spot: Spot, sources: Sources<'_>) -> anyhow::Result<()> {
        let first = if has_weight { &mut self.weighted } else { &mut self.unweighted };
        first.get_or_insert(spot);
        let Some((weighted, unweighted)) = self.weighted.zip(self.unweighted) else { return Ok(()) };
        bail!(
            "the `weight` is blank at {}, and given at {}; give every row one, or none",
            sources.location(unweighted),
            sources.location(weighted)
        )
    }
}

fn columns<'a>(layout: &'a Layout<'_>) -> Columns<'a> {
    let (required, optional) = layout.names.split_at(layout.required);
    Columns { required, optional }
}

/// Of the row's family, phase and item, within a part. `None` if it names no item.
fn digest(entry: &Entry<'_>, part: Part) -> Option<[u64; 2]> {
    let item = entry.cell(Column::Item).text();
    if item.is_empty() {
        return None;
    }
    let phase = entry.cell(Column::Phase).text().to_lowercase();
    let digest = blake3::hash([entry.family, &phase, &item].join("\0").as_bytes());
    let words = digest.as_bytes().as_chunks().0;
    Some([u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1]) ^ part as u64])
}
