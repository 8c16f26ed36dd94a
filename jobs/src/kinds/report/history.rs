//! Earlier periods: the one just before, for comparison, and those before it, for the chart.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::figures::Rate;
use super::{ReportResult, Setting, Spec, chances, tally};
use crate::period::Period;

const CHARTED_PERIODS: usize = 12;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Past {
    pub period: Period,
    rates: BTreeMap<String, Rate>,
}

impl Past {
    pub fn rate(&self, family: &str) -> Option<Rate> {
        self.rates.get(family).copied().filter(|rate| rate.rate.is_some())
    }

    fn recorded(result: &ReportResult) -> Self {
        let rates = result.families.iter().map(|family| (family.family.clone(), family.now)).collect();
        Self { period: result.period, rates }
    }
}

/// `counted` is what this run's own rows gave for the previous period. A query that filters by `:since` may
/// have let only a part of that period through, so then its rows are not used.
pub fn previous(spec: &Spec, setting: &Setting<'_>, counted: BTreeMap<String, Rate>) -> anyhow::Result<Option<Past>> {
    let period = setting.previous;
    let filtering = spec.chances.as_deref().filter(|sql| sql.contains(":since") || sql.contains(":until"));
    if filtering.is_none() && !counted.is_empty() {
        return Ok(Some(Past { period, rates: counted }));
    }
    let recorded = setting.history.iter().map(Past::recorded).find(|past| past.period == period);
    if recorded.is_some() {
        return Ok(recorded);
    }
    let Some(sql) = filtering else { return Ok(None) };
    let (_, rates) = tally::count(chances::read_previous(sql, spec, setting)?, spec, 0);
    Ok((!rates.is_empty()).then_some(Past { period, rates }))
}

/// Periods that do not overlap, newest first, so that a rerun or a run by hand is not charted twice.
pub fn chain(setting: &Setting<'_>, previous: Option<Past>) -> Vec<Past> {
    let mut known: Vec<Past> = previous.into_iter().chain(setting.history.iter().map(Past::recorded)).collect();
    known.sort_by_key(|past| std::cmp::Reverse(past.period.until));
    let mut reached = setting.period.since;
    known.retain(|past| {
        let is_earlier = past.period.until <= reached && past.period.since < past.period.until;
        if is_earlier {
            reached = past.period.since;
        }
        is_earlier
    });
    known.truncate(CHARTED_PERIODS);
    known
}
