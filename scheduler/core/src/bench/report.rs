//! A report's work: snapshots, the operator's program if it has one, then the report.

use lantern_base::state::State;
use lantern_host::outcome;
use lantern_jobs::kinds::report::{self, ReportResult, Spec};
use lantern_jobs::period::Period;
use lantern_jobs::result::RunResult;
use lantern_jobs::sql::Row;
use lantern_proto::v1::Outcome;

use super::run_context::{RunContext, ending, succeeded};
use crate::engine::Ending;

/// How many earlier reports the chart can draw on.
const HISTORY: u32 = 52;

pub fn run(shop: &mut RunContext<'_>, spec: &Spec) -> anyhow::Result<Ending> {
    shop.take_snapshots(false)?;
    let mut exit_code = None;
    if !spec.run.is_empty() {
        let program = shop.run_on_copies(&spec.run)?;
        if !succeeded(&program) {
            return Ok(shop.unfinished(program));
        }
        exit_code = program.exit_code;
    }
    let job = shop.job;
    let since = shop.period.since;
    let previous = job.period_ending(since, None);
    let setting = report::Setting {
        job: &job.name,
        database: &*shop.database()?,
        store_zone: shop.store_zone(),
        job_zone: job.zone.clone(),
        period: shop.period,
        previous: Period { since: previous.since.min(since), until: since },
        snapshots: shop
            .snapshots
            .iter()
            .map(|fetched| (fetched.kept.store.to_string(), fetched.kept.taken_at))
            .collect(),
        history: history(shop)?,
        out: &shop.folder.out(),
        stop: &shop.stop,
    };
    let judging = shop.judging();
    let made = match spec.judge.as_deref().map(|name| shop.settings.judge(name)).transpose()? {
        Some(judge) => report::make(
            spec,
            setting,
            Some(&mut |rows: &[Row]| judge.label(rows, Some(report::LABELS), &judging, &shop.stop)),
        )?,
        None => report::make(spec, setting, None)?,
    };
    let outcome = Outcome { exit_code, ..outcome::new(State::Succeeded, made.summary) };
    let result = RunResult::Report(ReportResult { snapshots: shop.sources().snapshots, ..made.result });
    Ok(Ending { notice: Some(made.notice), ..ending(outcome, &result) })
}

/// The job may once have been of another kind.
fn history(shop: &RunContext<'_>) -> anyhow::Result<Vec<ReportResult>> {
    let run = shop.run;
    let earlier =
        shop.coordinator.read_blocking(|ledger| ledger.earlier_results(&run.job, run.scheduled_at, HISTORY))?;
    Ok(earlier.into_iter().filter_map(|result| serde_json::from_value(result).ok()).collect())
}
