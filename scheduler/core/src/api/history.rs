//! Past runs without their results, and the reports among them. Each call reads a bounded number of rows by an
//! index, however long the record is.

use std::cmp::Reverse;

use jiff::Timestamp;
use lantern_base::names::{JobName, PeerName, RunId};
use lantern_base::state::State;
use lantern_jobs::kinds::report::ReportResult;
use lantern_jobs::result::RunResult;
use tonic::Status;

use super::Api;
use crate::ledger::Ledger;
use crate::run::{Origin, Run};

/// Results can be large, so only this many are opened for a job.
const OPENED_RESULTS: usize = 26;
const REPORTED_PERIODS: usize = 13;

/// What a list shows of a run.
#[derive(Clone)]
pub struct RunSummary {
    /// In the record. Runs before it can be asked for.
    pub position: i64,
    pub id: RunId,
    pub job: JobName,
    pub state: State,
    pub reason: String,
    pub scheduled_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub origin: Origin,
    pub dry_run: bool,
    /// Its agent, where the job names a group.
    pub member: Option<PeerName>,
}

/// What one job has reported lately.
pub struct Report {
    pub job: JobName,
    /// Its last run that has ended, and was no rehearsal.
    pub last_run: Option<RunSummary>,
    /// Newest first. Their periods do not overlap, so a rerun does not count twice.
    pub issues: Vec<(RunSummary, ReportResult)>,
}

impl Report {
    /// How far back its issues are looked for.
    pub const SEARCHED_RUNS: u32 = 200;
}

impl Api {
    /// Newest first, of one job or of all, and `before` a position or from the newest.
    pub async fn history(
        &self,
        job: Option<String>,
        before: Option<i64>,
        limit: u32,
    ) -> Result<Vec<RunSummary>, Status> {
        self.coordinator.read(move |ledger| summaries(ledger, job.as_deref(), before, limit)).await
    }

    /// The newest runs of each of these jobs, in one trip to the ledger.
    pub async fn recent_runs(&self, jobs: Vec<String>, limit: u32) -> Result<Vec<Vec<RunSummary>>, Status> {
        self.coordinator
            .read(move |ledger| jobs.iter().map(|job| summaries(ledger, Some(job), None, limit)).collect())
            .await
    }

    /// The jobs that make reports.
    pub async fn report_jobs(&self) -> Result<Vec<JobName>, Status> {
        let listing = self.coordinator.act(|engine| {
            let reports = engine.jobs().filter(|job| job.kind.issues_reports());
            Ok(reports.map(|job| job.name.clone()).collect())
        });
        listing.await
    }

    pub async fn reports(&self, jobs: Vec<JobName>) -> Result<Vec<Report>, Status> {
        self.coordinator.read(|ledger| jobs.into_iter().map(|job| report(ledger, job)).collect()).await
    }
}

fn summaries(
    ledger: &mut Ledger,
    job: Option<&str>,
    before: Option<i64>,
    limit: u32,
) -> anyhow::Result<Vec<RunSummary>> {
    Ok(ledger.runs(job, before, limit, false)?.into_iter().map(summary).collect())
}

fn summary(run: Run) -> RunSummary {
    RunSummary {
        position: run.seq,
        id: run.id,
        job: run.job,
        state: run.state,
        reason: run.reason,
        scheduled_at: run.scheduled_at,
        started_at: run.started_at,
        finished_at: run.finished_at,
        origin: run.detail.origin,
        dry_run: run.detail.dry_run,
        member: run.detail.member,
    }
}

fn report(ledger: &mut Ledger, job: JobName) -> anyhow::Result<Report> {
    let mut runs = summaries(ledger, Some(&job), None, Report::SEARCHED_RUNS)?;
    runs.retain(|run| run.state.has_ended() && !run.dry_run);
    let last_run = runs.first().cloned();
    runs.retain(|run| run.state == State::Succeeded);
    runs.sort_by_key(|run| Reverse(run.scheduled_at));
    let mut issues = Vec::new();
    let mut reached = Timestamp::MAX;
    let mut opened = 0;
    for run in runs {
        // A period ends at its run's due time.
        if run.scheduled_at > reached || opened == OPENED_RESULTS || issues.len() == REPORTED_PERIODS {
            continue;
        }
        opened += 1;
        let result = ledger.run(&run.id)?.and_then(|run| run.result);
        if let Some(RunResult::Report(figures)) = result.as_deref().and_then(RunResult::read) {
            reached = figures.period.since;
            issues.push((run, figures));
        }
    }
    Ok(Report { job, last_run, issues })
}
