//! A report's work: snapshots, the operator's program if it has one, then the report.

use lantern_base::outcome;
use lantern_base::state::State;
use lantern_proto::v1::Outcome;

use super::audit::LABELS;
use super::{Draft, Setting, Spec};
use crate::judged::Budgets;
use crate::kind::{Bench, Ending, RunContext};
use crate::review::{Held, Reviewed};
use crate::sql::Row;

/// How many earlier reports the chart can draw on.
const HISTORY: u32 = 52;

pub fn perform(spec: &Spec, run: &RunContext, bench: &mut dyn Bench) -> anyhow::Result<Ending> {
    bench.take_snapshots(false)?;
    let snapshots = bench.snapshots();
    let mut exit_code = None;
    if !spec.run.is_empty() {
        let program = bench.run_on_copies(&spec.run)?;
        if !outcome::succeeded(&program) {
            return Ok(snapshots.unfinished(program));
        }
        exit_code = program.exit_code;
    }
    let database = snapshots.open(&run.stop)?;
    let earlier = bench.earlier_results(HISTORY)?;
    let setting = Setting {
        job: &run.job,
        database: &database,
        store_zone: snapshots.store_zone(),
        job_zone: run.zone.clone(),
        period: run.period,
        previous: run.previous_period,
        snapshots: snapshots.sources().snapshots,
        history: earlier.into_iter().filter_map(|result| serde_json::from_value(result).ok()).collect(),
        out: &run.out,
        stop: &run.stop,
    };
    let mut budgets = Budgets::new(bench, &run.stop);
    let mut ask = |judge: &str, rows: &[Row]| budgets.ask(judge, rows, Some(LABELS));
    let mut draft = Draft::compile(spec, &setting, &mut ask)?;
    let mut disputes = Vec::new();
    if let Some(sheet) = draft.sheet.as_mut().filter(|_| !run.dry_run) {
        sheet.queue(None, &mut disputes);
    }
    if disputes.is_empty() { conclude(draft, exit_code, run) } else { Held::ending(&(draft, exit_code), disputes) }
}

pub fn finish(reviewed: Reviewed, run: &RunContext) -> anyhow::Result<Ending> {
    let ((mut draft, exit_code), labels) = reviewed.open::<(Draft, Option<i32>)>()?;
    if let Some(sheet) = &mut draft.sheet {
        sheet.settle(&labels);
    }
    conclude(draft, exit_code, run)
}

fn conclude(draft: Draft, exit_code: Option<i32>, run: &RunContext) -> anyhow::Result<Ending> {
    let made = draft.publish(&run.out, &run.zone)?;
    let outcome = Outcome { exit_code, ..outcome::new(State::Succeeded, made.summary) };
    Ok(Ending { notice: Some(made.notice), ..Ending::with_result(outcome, &made.result) })
}
