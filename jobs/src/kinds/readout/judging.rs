//! Scoring rows by their judges' labels: drawing them, having them rated, and counting the labels in `correct`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::ensure;
use lantern_base::text::counted;
use rusqlite::types::ValueRef;
use serde::{Deserialize, Serialize};

use super::Spec;
use super::entry::{Column, Layout, Marks};
use super::result::Scoring;
use super::score::{self, Scored};
use crate::chain::RowsFile;
use crate::headline::Statistic;
use crate::judged::{Budgets, Conclusions, Sheet};
use crate::kind::{Bench, Ending, RunContext};
use crate::ranks::Ranks;
use crate::review::{Dispute, Held, Labels};
use crate::rows::{self, Columns, Source};
use crate::sql::Row;

/// The rows are held in memory, and each is a call to every rater.
pub(super) const MOST_ROWS: usize = 100_000;
const MOST_BYTES: usize = 64 << 20;
const FILE: &str = "judged.jsonl";

/// Rows that the judges have done with.
#[derive(Serialize, Deserialize)]
pub struct Judging {
    sheet: Sheet,
    /// How many rows the sample was drawn from.
    population: u64,
    /// The name of the run's own copy, which a long review cannot outlast.
    baseline: Option<PathBuf>,
}

pub enum Reached {
    Scored(Box<Scored>),
    /// The operator has these rows to label first.
    Review(Box<Judging>, Vec<Dispute>),
}

impl From<Scored> for Reached {
    fn from(scored: Scored) -> Self {
        Self::Scored(Box::new(scored))
    }
}

/// Finds, before any sealed question is spent, a judge that could not be asked.
pub fn check_judges(spec: &Spec, bench: &dyn Bench) -> anyhow::Result<()> {
    spec.panel().judges().try_for_each(|judge| bench.ensure_judge_ready(judge))
}

/// No judge is paid for rows whose number makes the run void. `flag_values` are an experiment's.
pub fn judge(
    spec: &Spec,
    source: Source<'_>,
    flag_values: &[&str],
    run: &RunContext,
    bench: &dyn Bench,
) -> anyhow::Result<Reached> {
    let (population, rows) = draw(spec, source, run)?;
    if let Some((reason, too_few_rows)) = score::miscount(spec, Some(population)) {
        let result = Scoring { rows: Some(population), ..score::unscored(spec) };
        return Ok(Scored::Void { reason, result, too_few_rows }.into());
    }
    let baseline =
        spec.baseline.as_ref().map(|file| score::keep_copy(&file.locate(&run.home)?, &run.out)).transpose()?;
    let mut budgets = Budgets::new(bench, &run.stop);
    let mut ask = |judge: &str, rows: &[Row]| budgets.ask(judge, rows, None);
    let conclusions = Conclusions { columns: &spec.metrics, flag_values, ..Conclusions::default() };
    let mut judging = Judging { sheet: Sheet::rate(rows, spec.panel(), conclusions, &mut ask)?, population, baseline };
    let mut disputes = Vec::new();
    // The operator's time is not spent on a run that is void already.
    if judging.sheet.summary().incomplete.is_none() {
        judging.sheet.queue(None, &mut disputes);
    }
    if disputes.is_empty() {
        judging.score(spec, &Labels::new(), run).map(Reached::from)
    } else {
        Ok(Reached::Review(Box::new(judging), disputes))
    }
}

impl Judging {
    /// `before` is what the kind needs, beside this, to finish. The sealed answers have been read by now.
    pub fn hold(&self, before: &impl Serialize, disputes: Vec<Dispute>) -> anyhow::Result<Ending> {
        Ok(Ending { has_result: true, ..Held::ending(&(before, self), disputes)? })
    }

    /// With the operator's labels, if it has waited for any.
    pub fn score(mut self, spec: &Spec, labels: &Labels, run: &RunContext) -> anyhow::Result<Scored> {
        self.sheet.settle(labels);
        let file = run.out.join(FILE);
        self.sheet.save(&file)?;
        let mut judged = self.sheet.summary();
        let population = Some(self.population);
        if let Some(cause) = &judged.incomplete {
            let reason = format!("{} of {} were judged: {cause}", judged.judged, counted(judged.asked, "row"));
            let rows = Some(judged.asked as u64);
            let result = Scoring { rows, population, judged: Some(judged), ..score::unscored(spec) };
            return Ok(Scored::Void { reason, result, too_few_rows: false });
        }
        // The rows were counted before they were drawn.
        let baseline = self.baseline.map(|name| RowsFile::Path(run.out.join(name)));
        let rules = Spec { expect_rows: None, min_rows: None, baseline, ..spec.clone() };
        let mut scored =
            score::score_source(&rules, &run.home, &run.out, Source::File(&file), Marks::Labels(&spec.correct))?;
        let result = match &mut scored {
            Scored::Valid { summary, result, .. } => {
                let is_sample = (judged.asked as u64) < self.population;
                let drawn = if is_sample { format!(" drawn from {}", self.population) } else { String::new() };
                *summary += &format!("; {}", judged.count(&drawn));
                result
            }
            Scored::Void { reason, result, .. } => {
                if let Some(disputes) = judged.rated.as_ref().and_then(|rated| rated.disputes()) {
                    *reason += &format!("; {disputes}");
                }
                result
            }
        };
        result.population = population;
        result.judged = Some(judged);
        Ok(scored)
    }
}

/// The number of rows, and those to judge. A query's rows are all saved with the run.
fn draw(spec: &Spec, source: Source<'_>, run: &RunContext) -> anyhow::Result<(u64, Vec<Row>)> {
    let layout = Layout::new(spec.statistic, &[], Marks::Columns);
    let (required, optional) = layout.names.split_at(layout.required);
    let columns = Columns { required, optional };
    let mut ranks = Ranks::new(spec.seed.cast_signed());
    let mut drawn = Drawn::default();
    let mut population = 0;
    let offer = |row: &rows::Row<'_>| {
        run.stop.check()?;
        population += 1;
        let rank = match (spec.sample, spec.statistic) {
            (None, _) => u128::from(population),
            // An item's rows are drawn together, or its arms could not be compared.
            (Some(_), Statistic::Paired) => {
                let names = [Column::Family, Column::Item].map(|column| layout.cell(row, column).text().to_lowercase());
                ranks.of_group(names.iter().map(|name| ValueRef::Text(name.as_bytes())))
            }
            (Some(_), _) => ranks.of_row(row.cells().map(|(_, cell)| cell.sql()))?,
        };
        drawn.offer(rank, row, spec.sample.unwrap_or(usize::MAX))
    };
    let read = match source {
        Source::Query { .. } => rows::save(source, columns, &run.out.join("rows.jsonl"), offer),
        Source::File(_) => rows::read(source, columns, offer),
    };
    match read {
        Err(error) if !score::stopped_mid_row(spec, population, &error) => Err(error),
        _ => Ok((population, drawn.by_rank.into_values().flatten().map(|(row, _)| row).collect())),
    }
}

/// The rows of the lowest ranks so far, each with its size.
#[derive(Default)]
struct Drawn {
    by_rank: BTreeMap<u128, Vec<(Row, usize)>>,
    rows: usize,
    bytes: usize,
}

impl Drawn {
    fn offer(&mut self, rank: u128, row: &rows::Row<'_>, most_ranks: usize) -> anyhow::Result<()> {
        if self.by_rank.len() == most_ranks && !self.by_rank.contains_key(&rank) {
            let Some(last) = self.by_rank.last_entry().filter(|last| rank < *last.key()) else { return Ok(()) };
            for (_, bytes) in last.remove() {
                self.rows -= 1;
                self.bytes -= bytes;
            }
        }
        let bytes = row.cells().map(|(name, cell)| name.len() + cell.text().len()).sum();
        self.rows += 1;
        self.bytes += bytes;
        ensure!(
            self.rows <= MOST_ROWS && self.bytes <= MOST_BYTES,
            "there are over {MOST_ROWS} rows or 64 MiB to judge; set a smaller `sample`, or give fewer columns"
        );
        self.by_rank.entry(rank).or_default().push((row.to_json(), bytes));
        Ok(())
    }
}
