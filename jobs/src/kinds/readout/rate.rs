//! `statistic = "rate"`: the share of answers that are yes, and beside it the baseline's.

use anyhow::ensure;

use super::entry::{Entry, Numbering};
use super::measured::{Measured, MetricWriter, caution_in_words, figures_of};
use super::result::{Comparison, Details, Metrics};
use super::spot::Part;
use super::{IntervalMethod, Spec};
use crate::headline::{Headline, Statistic};
use crate::stats::{self, Estimate, Interval, Method, Observation};

pub struct Rates {
    families: Numbering,
    /// The scored rows of each metric.
    run: Vec<Vec<Observation>>,
    baseline: Vec<Vec<Observation>>,
}

/// One metric in the run, or in the baseline.
#[derive(Clone, Copy)]
struct Rate {
    estimate: Estimate,
    correct: u64,
    scored: u64,
    is_weighted: bool,
    /// `interval = "wilson"` was asked for, and the rows' families call for another.
    ignores_families: bool,
}

impl Rates {
    pub fn new(metrics: usize) -> Self {
        Self { families: Numbering::default(), run: vec![Vec::new(); metrics], baseline: vec![Vec::new(); metrics] }
    }

    pub fn add(&mut self, entry: &Entry<'_>) -> anyhow::Result<()> {
        let family = self.families.unless_blank(entry.family)?;
        let rows = if entry.spot.part == Part::Baseline { &mut self.baseline } else { &mut self.run };
        for (metric, value) in entry.values() {
            rows[metric].push(Observation { value, weight: entry.weight, family });
        }
        Ok(())
    }

    /// `None` if no row of the run has a value for the first metric.
    pub fn measure(&self, spec: &Spec) -> anyhow::Result<Option<Measured>> {
        let mut metrics = Metrics::new();
        let mut summaries = Vec::new();
        let mut notes = Vec::new();
        let mut first = None;
        for (index, name) in spec.metric_names().into_iter().enumerate() {
            let run = Rate::of(spec, &self.run[index])?;
            let baseline = Rate::of(spec, &self.baseline[index])?;
            let comparison = spec.baseline.is_some().then(|| compare(run, baseline));
            let mut writer = MetricWriter { metrics: &mut metrics, name };
            writer.estimate(run.map(|run| run.estimate));
            writer.count("rows", run.map_or(0, |run| run.scored));
            for (figure, value) in comparison.iter().flat_map(Comparison::figures) {
                writer.figure(figure, value);
            }
            let named = |text: String| if spec.metrics.is_empty() { text } else { format!("{name}: {text}") };
            let word = if spec.metrics.is_empty() { " correct" } else { "" };
            summaries.push(named(summary(run, baseline, word)));
            notes.extend(run.and_then(Rate::note).map(named));
            notes.extend(baseline.and_then(Rate::note).map(|note| named(format!("in the baseline, {note}"))));
            first.get_or_insert((run, comparison));
        }
        let Some((Some(Rate { estimate, correct, scored, is_weighted, .. }), comparison)) = first else {
            return Ok(None);
        };
        let headline = Headline {
            statistic: Statistic::Rate,
            // From the counts, 7 of 100 is exactly 7.
            score: Some(if is_weighted { 100.0 * estimate.value } else { 100.0 * correct as f64 / scored as f64 }),
            estimate: Some(estimate.value),
            low: estimate.interval.map(|interval| interval.low),
            high: estimate.interval.map(|interval| interval.high),
            baseline: comparison.and_then(|comparison| comparison.baseline),
            score_interval: None,
        };
        let mut figures = figures_of(&metrics);
        figures.extend(comparison.iter().flat_map(Comparison::figures).map(|(name, value)| (name.to_owned(), value)));
        let comparison = comparison.unwrap_or_default();
        let details = Details::Rate { interval: estimate.method, correct, scored, comparison, metrics };
        Ok(Some(Measured { headline, summary: summaries.join("; "), figures, details, notes }))
    }
}

impl Rate {
    fn of(spec: &Spec, rows: &[Observation]) -> anyhow::Result<Option<Self>> {
        let Some(mut estimate) = stats::rate(rows) else { return Ok(None) };
        let correct = rows.iter().filter(|row| row.value == 1.0).count() as u64;
        let scored = rows.len() as u64;
        let is_weighted = rows.iter().any(|row| row.weight != rows[0].weight);
        let overruled = spec.interval == Some(IntervalMethod::Wilson) && estimate.method != Method::Wilson;
        if overruled {
            ensure!(!is_weighted, "Wilson's interval cannot use the rows' `weight`; remove `interval` from the job");
            estimate = Estimate { interval: stats::wilson(correct, scored), method: Method::Wilson, ..estimate };
        }
        Ok(Some(Self { estimate, correct, scored, is_weighted, ignores_families: overruled }))
    }

    fn note(self) -> Option<String> {
        if self.ignores_families {
            return Some("Wilson's interval ignores the families, and is too narrow if they differ".to_owned());
        }
        let rarer = if self.estimate.value <= 0.5 { "yes" } else { "no" };
        self.estimate.caution.map(|caution| caution_in_words(caution, &format!("the answer {rarer}")))
    }

    fn in_words(self, word: &str) -> String {
        let weighted = if self.is_weighted { " weighted" } else { "" };
        format!("{} of {}{word}: {:.1}%{weighted}", self.correct, self.scored, 100.0 * self.estimate.value)
    }
}

fn compare(run: Option<Rate>, baseline: Option<Rate>) -> Comparison {
    let both = run.zip(baseline).map(|(run, baseline)| (run.estimate, baseline.estimate));
    let interval = both.and_then(|(run, baseline)| run.less(&baseline));
    Comparison {
        baseline: baseline.map(|baseline| baseline.estimate.value),
        difference: both.map(|(run, baseline)| run.value - baseline.value),
        difference_low: interval.map(|interval| interval.low),
        difference_high: interval.map(|interval| interval.high),
    }
}

fn summary(run: Option<Rate>, baseline: Option<Rate>, word: &str) -> String {
    let Some(own) = run else { return "no data".to_owned() };
    let mut summary = own.in_words(word);
    if let Some(Interval { low, high }) = own.estimate.interval {
        summary += &format!(" (95% interval {:.1} to {:.1})", 100.0 * low, 100.0 * high);
    }
    if let Some(baseline) = baseline
        && let Some(Interval { low, high }) = own.estimate.less(&baseline.estimate)
    {
        summary += &format!(
            ", against the baseline's {}, a difference of {:+.1} points ({:+.1} to {:+.1})",
            baseline.in_words(""),
            100.0 * (own.estimate.value - baseline.estimate.value),
            100.0 * low,
            100.0 * high
        );
    }
    summary
}
