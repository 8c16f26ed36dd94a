//! A report's work: snapshots, the operator's program if it has one, then the report.

use lantern_base::outcome;
use lantern_base::state::State;
use lantern_proto::v1::Outcome;

use super::audit::LABELS;
use super::{ReportResult, Setting, Spec, make};
use crate::kind::{Bench, Ending, RunContext};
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
    let sources = snapshots.sources().snapshots;
    let database = snapshots.open(&run.stop)?;
    let earlier = bench.earlier_results(HISTORY)?;
    let setting = Setting {
        job: &run.job,
        database: &database,
        store_zone: snapshots.store_zone(),
        job_zone: run.zone.clone(),
        period: run.period,
        previous: run.previous_period,
        snapshots: sources.iter().map(|source| (source.store.clone(), source.taken_at)).collect(),
        history: earlier.into_iter().filter_map(|result| serde_json::from_value(result).ok()).collect(),
        out: &run.out,
        stop: &run.stop,
    };
    let made = match &spec.judge {
        Some(judge) => {
            let mut labeller = bench.judge(judge)?;
            make(spec, setting, Some(&mut |rows: &[Row]| labeller.label(rows, Some(LABELS), &run.stop)))?
        }
        None => make(spec, setting, None)?,
    };
    let outcome = Outcome { exit_code, ..outcome::new(State::Succeeded, made.summary) };
    let result = ReportResult { snapshots: sources, ..made.result };
    Ok(Ending { notice: Some(made.notice), ..Ending::with_result(outcome, &result) })
}
