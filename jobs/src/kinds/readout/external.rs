//! `statistic = "external"`: the named numbers that the operator's scorer wrote to metrics.json.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use indexmap::IndexMap;
use lantern_base::text::{self, excerpt};
use serde_json::{Number, Value, json};

use super::Spec;
use super::criteria::{Figures, look_up};
use super::measured::{Counts, Measured};
use super::result::{Details, is_reserved};
use crate::headline::{Headline, Statistic};

const LARGEST_BYTES: u64 = 1 << 20;

#[derive(Default)]
struct Metrics {
    figures: Figures,
    /// As the scorer wrote them, so that a count stays an integer.
    written: IndexMap<String, Option<Number>>,
    not_numbers: Vec<String>,
}

impl Metrics {
    fn read(out: &Path) -> anyhow::Result<Self> {
        let path = out.join("metrics.json");
        let found = path.metadata().ok().filter(std::fs::Metadata::is_file);
        let found = found.context("the scorer wrote no figures; it must write $LANTERN_OUT/metrics.json")?;
        ensure!(found.len() <= LARGEST_BYTES, "{} is over 1 MiB; keep it to named numbers", path.display());
        let text = text::read(&path)?;
        let parse = || {
            let remedy = "it must be one JSON object such as {\"score\": 76.2}, with null in place of NaN";
            let mut metrics = Self::default();
            metrics.gather("", serde_json::from_str(&text).context(remedy)?)?;
            ensure!(!metrics.figures.is_empty(), "it holds no number; {remedy}");
            Ok(metrics)
        };
        parse().with_context(|| format!("cannot use {}", path.display()))
    }

    /// The numbers of a nested object are named with dots, as in `arm_a.rate`.
    fn gather(&mut self, prefix: &str, object: serde_json::Map<String, Value>) -> anyhow::Result<()> {
        for (key, value) in object {
            let name = format!("{prefix}{}", key.trim());
            let value = match value {
                Value::String(text) => text.trim().parse().map_or(Value::String(text), Value::Number),
                Value::Bool(flag) if !is_reserved(&name) => u8::from(flag).into(),
                other => other,
            };
            match value {
                Value::Null | Value::Number(_) => {
                    ensure!(self.figures.insert(name.clone(), value.as_f64()).is_none(), "`{name}` is there twice");
                    self.written.insert(name, value.as_number().cloned());
                }
                other if is_reserved(&name) => bail!("`{name}` is {}; write a number", excerpt(&other.to_string(), 60)),
                Value::Object(inner) => self.gather(&format!("{name}."), inner)?,
                _ => self.not_numbers.push(name),
            }
        }
        Ok(())
    }

    fn get(&self, name: &str) -> Option<f64> {
        look_up(&self.figures, name).flatten()
    }

    fn count(&self, name: &str) -> anyhow::Result<Option<u64>> {
        let Some(count) = self.get(name) else { return Ok(None) };
        ensure!(count >= 0.0 && count.fract() == 0.0, "`{name}` in metrics.json is {count}; write a whole number");
        Ok(Some(count as u64))
    }
}

/// The counts of a scorer that wrote no rows.
pub fn counts(spec: &Spec, out: &Path) -> anyhow::Result<Counts> {
    let metrics = Metrics::read(out)?;
    let counts = Counts { rows: metrics.count("rows")?, unscorable: metrics.count("unscorable")? };
    ensure!(
        counts.rows.is_some() || (spec.expect_rows.is_none() && spec.min_rows.is_none()),
        "expect_rows and min_rows need a count; have the scorer put `rows` in metrics.json, or write rows.csv beside it"
    );
    Ok(counts)
}

pub fn measure(out: &Path) -> anyhow::Result<Measured> {
    let metrics = Metrics::read(out)?;
    let [score, estimate, low, high, baseline] =
        ["score", "estimate", "low", "high", "baseline"].map(|name| metrics.get(name));
    if let Some((low, high)) = low.zip(high) {
        ensure!(low <= high, "`low` ({low}) is above `high` ({high}) in metrics.json; swap them in the scorer");
    }
    let headline =
        Headline { statistic: Statistic::External, score, estimate, low, high, baseline, score_interval: None };
    let summary = match headline.plotted() {
        Some(plotted) => format!("{} {plotted}", if score.is_some() { "score" } else { "estimate" }),
        None => {
            let figures: Vec<String> =
                metrics.written.iter().map(|(name, value)| format!("{name} {}", json!(value))).collect();
            format!("{}; no headline, as the scorer gave no `score`", excerpt(&figures.join(", "), 200))
        }
    };
    let left_out = format!("left out for not being numbers: {}", excerpt(&metrics.not_numbers.join(", "), 200));
    let notes = (!metrics.not_numbers.is_empty()).then_some(left_out).into_iter().collect();
    Ok(Measured {
        headline,
        summary,
        figures: metrics.figures,
        details: Details::External { metrics: metrics.written },
        notes,
    })
}
