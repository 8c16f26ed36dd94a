//! The keys of a readout's job file.

use lantern_base::config::{Invalid, one_or_many};
use lantern_base::names::Target;
use lantern_base::span::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::criteria::{self, Criterion};
use super::entry::DESIGN;
use super::judging::MOST_ROWS;
use crate::chain::RowsFile;
use crate::headline::Statistic;
use crate::judged::{Panel, UNSCORABLE};
use crate::kind::RunContext;

/// A measurement whose rules are frozen before its result exists.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    /// The stores to copy when the run starts, as AGENT/STORE. The first is `main`.
    #[serde(deserialize_with = "one_or_many")]
    pub snapshot: Vec<Target>,
    /// Files and folders that must not change after `lantern freeze`.
    #[serde(deserialize_with = "one_or_many")]
    pub frozen: Vec<String>,
    /// The program and its arguments. It writes rows.csv, rows.jsonl or metrics.json in $LANTERN_OUT.
    #[serde(deserialize_with = "one_or_many")]
    pub run: Vec<String>,
    /// A program that `--dry-run` runs, which must not spend the sealed questions.
    #[serde(deserialize_with = "one_or_many")]
    pub rehearse: Vec<String>,
    /// A query on the snapshot that gives the rows, in place of `run`.
    pub sql: Option<String>,
    /// A file of earlier rows, such as the pretest, or those that a rate is compared with. It is frozen too.
    pub baseline: Option<RowsFile>,
    /// How many rows `run` or `sql` must give. Any other count is void.
    pub expect_rows: Option<u64>,
    /// More blank or `unscorable` answers than this is void.
    pub max_unscorable: u64,
    /// What is computed from the rows.
    pub statistic: Statistic,
    /// For `rate` and `paired`: the columns to score, in place of `correct`. The first is the headline.
    #[serde(deserialize_with = "one_or_many")]
    pub metrics: Vec<String>,
    /// One or more judges in `lantern.toml`, each of whom labels every row.
    #[serde(deserialize_with = "one_or_many")]
    pub judge: Vec<String>,
    /// Who labels the rows that they differ on: another judge, or "operator".
    pub adjudicator: Option<String>,
    /// How many rows the judges get, or under `paired` how many items. All, unless set.
    pub sample: Option<usize>,
    /// The judges' labels that count as correct.
    #[serde(deserialize_with = "one_or_many")]
    pub correct: Vec<String>,
    /// How the 95% interval is made. By default, the method that fits the rows.
    pub interval: Option<IntervalMethod>,
    /// Seeds the bootstrap, and draws the `sample`.
    pub seed: u64,
    /// Fewer rows than this from `run` or `sql` is void.
    pub min_rows: Option<u64>,
    /// After a run with fewer than `min_rows`, run once more this much later, over the longer period.
    pub extend: Option<Span>,
    /// The decision is `keep` if all of these hold, such as "low > 0".
    #[serde(deserialize_with = "one_or_many")]
    pub keep_if: Vec<String>,
    /// Otherwise the decision is `revert` if any of these holds.
    #[serde(deserialize_with = "one_or_many")]
    pub revert_if: Vec<String>,
    /// Carry the decision out. A readout undoes the change that it follows on `revert`, and an experiment leaves its
    /// flag at the winner's value.
    pub act: bool,
    /// A valid result becomes the headline of this series.
    pub series: Option<String>,
    /// The version of the test suite. Suites never share a trend line.
    pub suite: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IntervalMethod {
    /// Wilson's interval, for a rate, even if its rows come in families.
    Wilson,
    /// A seeded percentile bootstrap over whole families, for `did`.
    Bootstrap,
    /// The default for `did`: Welch's t on the families' changes, or CR2 if they differ in size.
    T,
}

fn require(holds: bool, key: &str, cause: &str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(key, cause)) }
}

impl Spec {
    /// With a baseline that is a run's file named by its path.
    pub fn with_baseline_found(&self, run: &RunContext) -> Self {
        Self { baseline: self.baseline.as_ref().map(|file| run.find(file)), ..self.clone() }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        self.validate_source()?;
        self.validate_scoring()
    }

    pub fn is_judged(&self) -> bool {
        !self.judge.is_empty()
    }

    pub(super) fn panel(&self) -> Panel<'_> {
        Panel { raters: &self.judge, adjudicator: self.adjudicator.as_deref() }
    }

    /// The columns that are scored.
    pub fn metric_names(&self) -> Vec<&str> {
        if self.metrics.is_empty() { vec!["correct"] } else { self.metrics.iter().map(String::as_str).collect() }
    }

    /// Checks every key but those that say where the rows come from.
    pub fn validate_scoring(&self) -> Result<(), Invalid> {
        let baseline = self.baseline.as_ref().map(RowsFile::to_string);
        let texts = [("sql", &self.sql), ("baseline", &baseline), ("series", &self.series), ("suite", &self.suite)];
        for (key, text) in texts {
            let blank = text.as_ref().is_some_and(|text| text.trim().is_empty());
            require(!blank, key, &format!("`{key}` is empty; fill it in or remove it"))?;
        }
        require(self.frozen.iter().all(|path| !path.trim().is_empty()), "frozen", "a path is empty; remove it")?;
        self.validate_counts()?;
        self.validate_metrics()?;
        self.validate_judging()?;
        let fits = match (self.statistic, self.interval) {
            (_, None) => true,
            (Statistic::Rate, Some(method)) => method == IntervalMethod::Wilson,
            (Statistic::Did, Some(method)) => method != IntervalMethod::Wilson,
            (Statistic::Paired | Statistic::External, Some(_)) => false,
        };
        let choices =
            "`rate` takes \"wilson\", `did` takes \"bootstrap\" or \"t\", and `paired` and `external` take none";
        require(fits, "interval", &format!("this interval does not fit the statistic: {choices}"))?;
        for (key, criteria) in [("keep_if", &self.keep_if), ("revert_if", &self.revert_if)] {
            for text in criteria {
                Criterion::parse(text, self).map_err(|cause| Invalid::new(key, cause))?;
            }
        }
        Ok(())
    }

    fn validate_source(&self) -> Result<(), Invalid> {
        if self.sql.is_some() {
            require(self.run.is_empty(), "sql", "a readout takes its rows from `run` or from `sql`; remove one")?;
            let cause = "`external` needs a scorer that writes metrics.json; give `run` in place of `sql`";
            require(self.statistic != Statistic::External, "statistic", cause)?;
        } else {
            require(
                !self.run.is_empty(),
                "run",
                "a readout needs rows; add run = [\"PROGRAM\"] or sql = \"SELECT …\"",
            )?;
        }
        for (key, argv) in [("run", &self.run), ("rehearse", &self.rehearse)] {
            let named = argv.first().is_none_or(|program| !program.trim().is_empty());
            require(named, key, "the program's name is empty; put it first in the list")?;
        }
        let spends = !self.rehearse.is_empty() && self.rehearse == self.run;
        require(!spends, "rehearse", "`rehearse` is the same as `run`, so a dry run would spend the sealed questions")
    }

    fn validate_metrics(&self) -> Result<(), Invalid> {
        let takes_them = matches!(self.statistic, Statistic::Rate | Statistic::Paired);
        require(
            takes_them || self.metrics.is_empty(),
            "metrics",
            "only `rate` and `paired` take `metrics`; remove it",
        )?;
        let mut seen = Vec::new();
        for name in &self.metrics {
            let advice = "start with a letter, and write _ for a space";
            require(criteria::is_name(name), "metrics", &format!("no criterion could name {name:?}; {advice}"))?;
            let column = name.to_lowercase().replace('-', "_");
            let is_design = DESIGN.contains(&column.as_str());
            require(!is_design, "metrics", &format!("`{name}` says how the rows are laid out, and cannot be scored"))?;
            require(!seen.contains(&column), "metrics", &format!("`{name}` is there twice; remove one"))?;
            seen.push(column);
        }
        Ok(())
    }

    fn validate_judging(&self) -> Result<(), Invalid> {
        self.panel().validate("")?;
        if !self.is_judged() {
            require(self.sample.is_none(), "sample", "`sample` draws rows for judges; add `judge`, or remove it")?;
            return require(
                self.correct.is_empty(),
                "correct",
                "`correct` names judges' labels; add `judge`, or remove it",
            );
        }
        let cause = "name the labels that count as correct, as in correct = [\"supported\"]";
        require(!self.correct.is_empty(), "judge", cause)?;
        let can_count = |label: &String| !label.trim().is_empty() && !label.trim().eq_ignore_ascii_case(UNSCORABLE);
        require(self.correct.iter().all(can_count), "correct", "a blank or unscorable label cannot be correct")?;
        let cause = "an `external` scorer reads no labels; remove `judge`, or choose another statistic";
        require(self.statistic != Statistic::External, "judge", cause)?;
        require(self.metrics.len() < 2, "metrics", "labels give one metric, and `metrics` names several")?;
        let Some(sample) = self.sample else { return Ok(()) };
        require((1..=MOST_ROWS).contains(&sample), "sample", &format!("`sample` must be from 1 to {MOST_ROWS}"))?;
        let cause = "`did` needs every family in both phases, which a sample would not keep; remove `sample`";
        require(self.statistic != Statistic::Did, "sample", cause)
    }

    fn validate_counts(&self) -> Result<(), Invalid> {
        require(self.expect_rows != Some(0), "expect_rows", "no rows can never be scored; expect at least 1")?;
        let extends = self.extend.is_none_or(|span| span.ms() > 0);
        require(extends, "extend", "`extend` must be longer than nothing, such as \"7d\"")
    }
}
