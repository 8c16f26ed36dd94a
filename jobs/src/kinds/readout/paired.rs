//! `statistic = "paired"`: joining each item's rows in the two arms, and reporting each metric's difference.

use anyhow::ensure;
use lantern_base::text::counted;

use super::Spec;
use super::cells::Mark;
use super::entry::{Column, Entry, Numbering};
use super::measured::{Measured, MetricWriter, caution_in_words, figures_of};
use super::result::{Details, Metrics};
use super::spot::{Sources, Spot};
use crate::headline::{Headline, Statistic};
use crate::stats::{self, Difference, Interval, Observation, Outcomes};

const ARMS: [&str; 2] = ["control", "treated"];

pub struct Items {
    /// Of a family and an item together, since each family may number its items from 1.
    names: Numbering,
    families: Numbering,
    repeats: Numbering,
    items: Vec<Item>,
    metrics: Vec<Metric>,
    /// Used again for each row.
    name: String,
}

struct Item {
    first: Spot,
    family: Option<u32>,
    /// `None` until one of its rows has a value.
    weight: Option<f64>,
    /// In the order of [`ARMS`].
    has_rows: [bool; 2],
}

#[derive(Clone, Default)]
struct Metric {
    /// For each item, in the order of [`ARMS`].
    totals: Vec<[Total; 2]>,
    /// Some value is neither yes nor no.
    is_numeric: bool,
}

#[derive(Clone, Copy, Default)]
struct Total {
    sum: f64,
    rows: u32,
}

/// One metric, over the items that have a value in both arms.
struct Compared {
    difference: Difference,
    /// In the order of [`ARMS`].
    means: [f64; 2],
    intervals: [Option<Interval>; 2],
    items: u64,
    rows: u64,
    is_numeric: bool,
}

impl Items {
    pub fn new(metrics: usize) -> Self {
        Self {
            names: Numbering::default(),
            families: Numbering::default(),
            repeats: Numbering::default(),
            items: Vec::new(),
            metrics: vec![Metric::default(); metrics],
            name: String::new(),
        }
    }

    /// Returns what tells the row from every other.
    pub fn add(&mut self, entry: &Entry<'_>, sources: Sources<'_>) -> anyhow::Result<[u64; 2]> {
        let arm = entry.choice(Column::Arm, ARMS)?;
        let name = entry.cell(Column::Item).text();
        ensure!(!name.is_empty(), "the item is blank; name the item on every row");
        self.name.clear();
        self.name.extend([entry.family, "\0", &name]);
        let index = self.names.of(&self.name)? as usize;
        if index == self.items.len() {
            let family = self.families.unless_blank(entry.family)?;
            self.items.push(Item { first: entry.spot, family, weight: None, has_rows: [false; 2] });
            self.metrics.iter_mut().for_each(|metric| metric.totals.push(Default::default()));
        }
        let item = &mut self.items[index];
        item.has_rows[arm] = true;
        if entry.marks.iter().any(|mark| matches!(mark, Mark::Value(_))) {
            let weight = *item.weight.get_or_insert(entry.weight);
            ensure!(
                weight == entry.weight,
                "the `weight` is {} here, and {weight} for the same item from {}; give an item one weight",
                entry.weight,
                sources.location(item.first)
            );
        }
        for (metric, value) in entry.values() {
            let metric = &mut self.metrics[metric];
            metric.is_numeric |= value != 0.0 && value != 1.0;
            let total = &mut metric.totals[index][arm];
            total.sum += value;
            total.rows += 1;
        }
        let repeat = self.repeats.of(&entry.cell(Column::Repeat).text())?;
        Ok([index as u64, 2 * u64::from(repeat) + arm as u64])
    }

    pub fn unpaired(&self, sources: Sources<'_>) -> Option<String> {
        let mut lone = self.items.iter().filter(|item| item.has_rows.contains(&false));
        let first = lone.next()?;
        Some(format!(
            "items in only one arm ({} of {}): the item at {} has no {} row",
            1 + lone.count(),
            self.items.len(),
            sources.location(first.first),
            ARMS[usize::from(first.has_rows[0])]
        ))
    }

    /// `None` if no item has a value for the first metric in both arms.
    pub fn measure(&self, spec: &Spec) -> Option<Measured> {
        let all: Vec<Option<Compared>> = self.metrics.iter().map(|metric| self.compare(metric)).collect();
        let first = all[0].as_ref()?;
        let mut metrics = Metrics::new();
        let mut summaries = Vec::new();
        let mut notes = Vec::new();
        let mut numeric = Vec::new();
        for ((name, compared), metric) in spec.metric_names().into_iter().zip(&all).zip(&self.metrics) {
            let compared = compared.as_ref();
            write(compared, MetricWriter { metrics: &mut metrics, name });
            numeric.extend(metric.is_numeric.then(|| name.to_owned()));
            summaries.push(format!("{name}: {}", compared.map_or_else(|| "no data".to_owned(), Compared::in_words)));
            let own = [compared.and_then(Compared::note), metric.left_out()];
            notes.extend(own.into_iter().flatten().map(|note| format!("{name}: {note}")));
        }
        let estimate = first.difference.estimate;
        let headline = Headline {
            statistic: Statistic::Paired,
            score: (!first.is_numeric).then_some(100.0 * estimate.value),
            estimate: Some(estimate.value),
            low: estimate.interval.map(|interval| interval.low),
            high: estimate.interval.map(|interval| interval.high),
            baseline: Some(first.means[0]),
            score_interval: None,
        };
        let [control, treated] = first.means;
        let p = first.difference.p;
        let mut figures = figures_of(&metrics);
        let own =
            [("control", Some(control)), ("treated", Some(treated)), ("p", p), ("items", Some(first.items as f64))];
        figures.extend(own.map(|(name, value)| (name.to_owned(), value)));
        let details =
            Details::Paired { interval: estimate.method, control, treated, p, items: first.items, numeric, metrics };
        Some(Measured { headline, summary: summaries.join("; "), figures, details, notes })
    }

    fn compare(&self, metric: &Metric) -> Option<Compared> {
        let both =
            self.items.iter().zip(&metric.totals).filter(|(_, totals)| totals.iter().all(|total| total.rows > 0));
        let observe = |value: &dyn Fn([f64; 2]) -> f64| -> Vec<Observation> {
            let observation = |(item, totals): (&Item, &[Total; 2])| {
                let value = value(totals.map(|total| total.sum / f64::from(total.rows)));
                Some(Observation { value, weight: item.weight?, family: item.family })
            };
            both.clone().filter_map(observation).collect()
        };
        let items = both.clone().count() as u64;
        let rows: u64 = both.clone().flat_map(|(_, totals)| totals).map(|total| u64::from(total.rows)).sum();
        let outcomes = match (metric.is_numeric, rows == 2 * items) {
            (true, _) => Outcomes::Numbers,
            (false, true) => Outcomes::Single,
            (false, false) => Outcomes::Repeated,
        };
        let difference = stats::paired(&observe(&|[control, treated]| treated - control), outcomes)?;
        let mut means = [0.0; 2];
        let mut intervals = [None; 2];
        for arm in 0..ARMS.len() {
            let values = observe(&|means| means[arm]);
            let weight: f64 = values.iter().map(|item| item.weight).sum();
            means[arm] = values.iter().map(|item| item.weight * item.value).sum::<f64>() / weight;
            intervals[arm] = stats::arm(&values, outcomes, rows as f64 / (2 * items) as f64);
        }
        Some(Compared { difference, means, intervals, items, rows, is_numeric: metric.is_numeric })
    }
}

impl Metric {
    fn left_out(&self) -> Option<String> {
        let count = self.totals.iter().filter(|[control, treated]| (control.rows == 0) != (treated.rows == 0)).count();
        (count > 0).then(|| format!("{} left out for having a value in only one arm", counted(count, "item")))
    }
}

fn write(compared: Option<&Compared>, mut writer: MetricWriter<'_>) {
    writer.estimate(compared.map(|compared| compared.difference.estimate));
    writer.count("rows", compared.map_or(0, |compared| compared.rows));
    writer.count("items", compared.map_or(0, |compared| compared.items));
    writer.figure("control", compared.map(|compared| compared.means[0]));
    writer.figure("treated", compared.map(|compared| compared.means[1]));
    writer.figure("p", compared.and_then(|compared| compared.difference.p));
    for (arm, name) in ARMS.into_iter().enumerate() {
        let interval = compared.and_then(|compared| compared.intervals[arm]);
        writer.figure(&format!("{name}_low"), interval.map(|interval| interval.low));
        writer.figure(&format!("{name}_high"), interval.map(|interval| interval.high));
    }
}

impl Compared {
    fn note(&self) -> Option<String> {
        let estimate = self.difference.estimate;
        if estimate.interval.is_none() {
            return Some("no interval: it takes at least 2 items".to_owned());
        }
        estimate.caution.map(|caution| caution_in_words(caution, "a difference between the arms"))
    }

    fn in_words(&self) -> String {
        let estimate = self.difference.estimate;
        let (factor, share, points) = if self.is_numeric { (1.0, "", "") } else { (100.0, "%", " points") };
        // Three figures of the interval's reach tell its ends from the estimate.
        let reach = estimate.interval.map_or(estimate.value, |interval| interval.high - estimate.value).abs();
        let decimals = if self.is_numeric && reach > 0.0 { (2.0 - reach.log10().floor()).clamp(0.0, 9.0) } else { 1.0 };
        let decimals = decimals as usize;
        let [control, treated] = self.means.map(|mean| factor * mean);
        let mut text = format!(
            "control {control:.decimals$}{share}, treated {treated:.decimals$}{share} on {}, \
             a difference of {:+.decimals$}{points}",
            counted(self.items, "item"),
            factor * estimate.value
        );
        if let Some(Interval { low, high }) = estimate.interval {
            text += &format!(" (95% interval {:+.decimals$} to {:+.decimals$})", factor * low, factor * high);
        }
        match self.difference.p {
            Some(p) if p < 0.001 => text + ", p < 0.001",
            Some(p) => text + &format!(", p = {p:.3}"),
            None => text,
        }
    }
}
