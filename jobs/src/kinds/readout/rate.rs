//! `statistic = "rate"`: the share of correct answers, with its Wilson interval.

use super::IntervalMethod;
use super::answers::Answers;
use super::criteria::Figures;
use super::measured::Measured;
use super::result::Details;
use crate::headline::{Headline, Statistic};
use crate::stats::{self, Interval, Tally};

/// `None` if no answer of the run could be scored.
pub fn measure(answers: &Answers<'_>) -> Option<Measured> {
    let run = answers.run.scored;
    let baseline = answers.baseline.scored;
    let Tally { correct, total } = run + baseline;
    let estimate = run.rate().and((run + baseline).rate())?;
    let Interval { low, high } = stats::wilson(correct, total)?;
    let score = 100.0 * correct as f64 / total as f64;
    let pooled = format!(
        "the rate pools this run's {} of {} with the baseline's {} of {}",
        run.correct, run.total, baseline.correct, baseline.total
    );
    Some(Measured {
        headline: Headline {
            statistic: Statistic::Rate,
            score: Some(score),
            estimate: Some(estimate),
            low: Some(low),
            high: Some(high),
            baseline: baseline.rate(),
        },
        summary: format!(
            "{correct} of {total} correct: {score:.1}% (95% interval {:.1} to {:.1})",
            100.0 * low,
            100.0 * high
        ),
        figures: Figures::new(),
        details: Details::Rate { interval: IntervalMethod::Wilson, correct, scored: total },
        notes: (baseline.total > 0).then_some(pooled).into_iter().collect(),
    })
}
