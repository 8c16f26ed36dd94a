//! An audit's work: snapshots, SQL, the operator's program, then the judges.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Context;
use lantern_base::outcome;
use lantern_base::state::State;
use lantern_base::text::counted;
use lantern_proto::v1::Outcome;
use rusqlite::Connection;

use super::result::{AuditResult, Check, Labelled, Sample};
use super::spec::Spec;
use super::table;
use crate::kind::{Bench, Ending, Kind, RunContext};
use crate::period::Period;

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
    let unread = if run.dry_run || !faults.is_empty() { Vec::new() } else { judge(spec, run, bench, &mut findings)? };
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
    let mut reason = format!("{preface}{} {}", finding(spec, &faults), snapshots.in_words());
    if !is_void {
        reason += &count_labels(&mut findings);
    }
    findings.sources = snapshots.sources();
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

/// Gives a sentence for each sample that was not judged whole. A judge has one budget for all its samples.
fn judge(spec: &Spec, run: &RunContext, bench: &dyn Bench, findings: &mut AuditResult) -> anyhow::Result<Vec<String>> {
    let mut unread = Vec::new();
    for judge in BTreeSet::from_iter(spec.judges()) {
        let mut labeller = bench.judge(judge)?;
        for (name, sample) in &mut findings.samples {
            if spec.samples[name].judge.as_deref() != Some(judge) {
                continue;
            }
            let judged = labeller.label(&sample.rows, None, &run.stop)?;
            if let Some(cause) = &judged.incomplete {
                let share = format!("{} of {}", judged.judged, judged.asked);
                unread.push(format!("{share} rows of the sample {name} were judged: {cause}"));
            }
            sample.judged = Some(Labelled { judged, counts: None });
        }
    }
    Ok(unread)
}

/// The start of the reason, which the snapshots follow.
fn finding(spec: &Spec, faults: &[String]) -> String {
    if !faults.is_empty() {
        format!("{}; looked at", faults.join("; "))
    } else if spec.checks.is_empty() {
        "audited".to_owned()
    } else {
        format!("{} found nothing in", counted(spec.checks.len(), "check"))
    }
}

/// Fills in each judged sample's counts, and gives them in words for the end of the reason.
fn count_labels(findings: &mut AuditResult) -> String {
    let mut words = String::new();
    for (name, sample) in &mut findings.samples {
        let Some(labelled) = &mut sample.judged else { continue };
        let counts = labelled.commonest_labels();
        let each: Vec<String> = counts.iter().map(|(label, count)| format!("{count} {label}")).collect();
        let each = if each.is_empty() { "no data".to_owned() } else { each.join(", ") };
        let rows = counted(labelled.judged.judged, "row");
        words += &format!("; of {rows} in the sample {name}, model-labelled: {each}");
        labelled.counts = Some(counts);
    }
    words
}
