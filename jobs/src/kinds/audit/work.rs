//! An audit's work: snapshots, SQL, the operator's program, then the judges.

use std::path::Path;

use anyhow::Context;
use indexmap::IndexMap;
use lantern_base::outcome;
use lantern_base::state::State;
use lantern_base::text::counted;
use lantern_proto::v1::Outcome;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::result::{AuditResult, Check, Sample};
use super::spec::Spec;
use super::table;
use crate::judged::{Budgets, Conclusions, Sheet};
use crate::kind::{Bench, Ending, RunContext};
use crate::period::Period;
use crate::review::{Held, Reviewed};
use crate::sql::Row;

/// An audit that has done all its asking.
#[derive(Serialize, Deserialize)]
struct Examined {
    findings: AuditResult,
    /// By the name of the sample.
    sheets: IndexMap<String, Sheet>,
    faults: Vec<String>,
    exit_code: Option<i32>,
    /// Where and when it looked.
    looked_at: String,
}

pub fn perform(spec: &Spec, run: &RunContext, bench: &mut dyn Bench) -> anyhow::Result<Ending> {
    bench.take_snapshots(false)?;
    let snapshots = bench.snapshots();
    let mut findings = examine(spec, &*snapshots.open(&run.stop)?, run.period, &run.out)?;
    let mut exit_code = None;
    let mut faults = Vec::new();
    match &spec.run {
        Some(argv) if run.dry_run => bench.ensure_startable(argv)?,
        Some(argv) => {
            let program = bench.run_on_copies(argv)?;
            exit_code = program.exit_code;
            if !outcome::succeeded(&program) {
                faults.push(program.reason);
            }
        }
        None => {}
    }
    let is_judged = !run.dry_run && faults.is_empty();
    let sheets = if is_judged { judge(spec, run, bench, &findings)? } else { IndexMap::new() };
    findings.sources = snapshots.sources();
    let mut examined = Examined { findings, sheets, faults, exit_code, looked_at: snapshots.in_words() };
    let mut disputes = Vec::new();
    // The operator's time is not spent on a run that is void already.
    if examined.unread().is_empty() {
        examined.sheets.iter_mut().for_each(|(name, sheet)| sheet.queue(Some(name), &mut disputes));
    }
    if disputes.is_empty() { conclude(examined, run) } else { Held::ending(&examined, disputes) }
}

pub fn finish(reviewed: Reviewed, run: &RunContext) -> anyhow::Result<Ending> {
    let (mut examined, labels) = reviewed.open::<Examined>()?;
    examined.sheets.values_mut().for_each(|sheet| sheet.settle(&labels));
    conclude(examined, run)
}

fn conclude(examined: Examined, run: &RunContext) -> anyhow::Result<Ending> {
    let unread = examined.unread();
    let Examined { mut findings, sheets, mut faults, exit_code, looked_at } = examined;
    let is_void = !unread.is_empty();
    faults.extend(unread);
    faults.extend(findings.violations());
    let state = if is_void {
        State::Void
    } else if faults.is_empty() {
        State::Succeeded
    } else {
        State::Failed
    };
    let preface = if run.dry_run { "dry run, without its program or judges: " } else { "" };
    let mut reason = format!("{preface}{} {looked_at}", finding(findings.checks.len(), &faults));
    for (name, sheet) in &sheets {
        sheet.save(&table::path(&run.out, &format!("judged.{name}")))?;
        let judged = findings.samples[name].judged.insert(sheet.summary());
        if !is_void {
            reason += &format!("; {}", judged.count(&format!(" in the sample {name}")));
        }
    }
    Ok(Ending::with_result(Outcome { exit_code, ..outcome::new(state, reason) }, &findings))
}

/// Runs all the SQL. Each table is also saved in `out`, as `queries.NAME.jsonl` and so on.
pub fn examine(spec: &Spec, database: &Connection, period: Period, out: &Path) -> anyhow::Result<AuditResult> {
    let mut reader = table::Reader::new(database, period, out);
    let mut findings = AuditResult::default();
    for (name, sample) in &spec.samples {
        let key = format!("samples.{name}");
        let (population, rows) = reader.sample(&key, sample).context(key)?;
        findings.samples.insert(name.clone(), Sample { population, seed: sample.seed, rows, judged: None });
    }
    for (name, text) in &spec.queries {
        let key = format!("queries.{name}");
        let (count, rows) = reader.table(&key, text).context(key)?;
        if count > rows.len() as u64 {
            findings.truncated.insert(name.clone(), count);
        }
        findings.queries.insert(name.clone(), rows);
    }
    for (name, text) in &spec.checks {
        let key = format!("checks.{name}");
        let (violations, rows) = reader.table(&key, text).context(key)?;
        findings.checks.insert(name.clone(), Check { violations, rows });
    }
    Ok(findings)
}

fn judge(
    spec: &Spec,
    run: &RunContext,
    bench: &dyn Bench,
    findings: &AuditResult,
) -> anyhow::Result<IndexMap<String, Sheet>> {
    let mut budgets = Budgets::new(bench, &run.stop);
    let mut ask = |judge: &str, rows: &[Row]| budgets.ask(judge, rows, None);
    let mut sheets = IndexMap::new();
    for (name, sample) in spec.samples.iter().filter(|(_, sample)| !sample.judge.is_empty()) {
        // One judge checks the store as it stands. Several rate it afresh, and a shared hint would pass for agreement.
        let conclusions = Conclusions { are_checked: sample.judge.len() == 1, ..Conclusions::default() };
        let sheet = Sheet::rate(findings.samples[name].rows.clone(), sample.panel(), conclusions, &mut ask);
        sheets.insert(name.clone(), sheet.with_context(|| format!("samples.{name}"))?);
    }
    Ok(sheets)
}

impl Examined {
    /// A sentence for each sample that was not judged whole.
    fn unread(&self) -> Vec<String> {
        let sentence = |(name, sheet): (&String, &Sheet)| {
            let judged = sheet.summary();
            let cause = judged.incomplete?;
            Some(format!("{} of {} rows of the sample {name} were judged: {cause}", judged.judged, judged.asked))
        };
        self.sheets.iter().filter_map(sentence).collect()
    }
}

/// The start of the reason, which the snapshots follow.
fn finding(checks: usize, faults: &[String]) -> String {
    if !faults.is_empty() {
        format!("{}; looked at", faults.join("; "))
    } else if checks == 0 {
        "audited".to_owned()
    } else {
        format!("{} found nothing in", counted(checks, "check"))
    }
}
