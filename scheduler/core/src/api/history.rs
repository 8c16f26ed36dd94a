//! Past runs without their results. Each call reads a bounded number of rows by an index, however long the record is.

use std::collections::BTreeMap;

use jiff::Timestamp;
use lantern_base::moment::{self, ms_between};
use lantern_base::names::{JobName, PeerName, RunId};
use lantern_base::state::State;
use lantern_base::text;
use tonic::Status;

use super::Api;
use crate::ledger::{Ledger, Results, RunFilter, Seek};
use crate::run::{Caveat, Origin, Run};

/// Of the running runs, and of the waiting ones.
const MOST_PINNED: u32 = 10;
/// A backfill works through old dates, and is pinned only once it has spent this long on one.
const SLOW_BACKFILL_MS: i64 = 10_000;

/// What a list shows of a run.
#[derive(Clone)]
pub struct RunSummary {
    /// In the record. The runs on either side of it can be asked for.
    pub position: i64,
    pub id: RunId,
    pub job: JobName,
    pub state: State,
    pub caveat: Option<Caveat>,
    pub reason: String,
    pub scheduled_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub origin: Origin,
    pub dry_run: bool,
    /// Those that were given for this run.
    pub params: BTreeMap<String, String>,
    /// Its agent, where the job names a group.
    pub member: Option<PeerName>,
    /// The agent that has it now.
    running_on: Option<PeerName>,
}

pub struct RunPage {
    /// The runs that have not ended, however far down they would lie. Only the first page of all runs has them.
    pub pinned: Vec<RunSummary>,
    /// The latest due first, and with those that are pinned too.
    pub runs: Vec<RunSummary>,
    pub has_newer: bool,
    pub has_older: bool,
}

impl Api {
    pub async fn run_page(&self, filter: RunFilter, seek: Seek, size: u32) -> Result<RunPage, Status> {
        let mut page = self.coordinator.read(move |ledger| page(ledger, &filter, seek, size)).await?;
        self.note_unheard(page.pinned.iter_mut().chain(&mut page.runs).collect()).await?;
        Ok(page)
    }

    /// The first page of each of these jobs, in one trip to the ledger.
    pub async fn recent_runs(&self, jobs: Vec<String>, size: u32) -> Result<Vec<RunPage>, Status> {
        let reading = self.coordinator.read(move |ledger| {
            let filters = jobs.into_iter().map(|job| RunFilter { job: Some(job), ..RunFilter::default() });
            filters.map(|filter| page(ledger, &filter, Seek::Newest, size)).collect()
        });
        let mut pages: Vec<RunPage> = reading.await?;
        let runs = pages.iter_mut().flat_map(|page| page.pinned.iter_mut().chain(&mut page.runs)).collect();
        self.note_unheard(runs).await?;
        Ok(pages)
    }

    /// Those that wait for the operator's labels.
    pub async fn runs_in_review(&self) -> Result<Vec<RunSummary>, Status> {
        self.coordinator.act(|engine| Ok(engine.runs_in_review().into_iter().map(summary).collect())).await
    }

    pub async fn run_summary(&self, id: &str) -> Result<RunSummary, Status> {
        let mut run = summary(self.stored_run(id).await?);
        self.note_unheard(vec![&mut run]).await?;
        Ok(run)
    }

    /// For a run that is on record as running on this agent.
    pub(super) async fn unheard(&self, agent: &PeerName) -> Result<Option<Caveat>, Status> {
        if self.coordinator.links.session(agent).is_some() {
            return Ok(None);
        }
        let agent = agent.clone();
        self.coordinator.act(move |engine| Ok(Some(Caveat::Unheard { since: engine.seen_at(&agent), agent }))).await
    }

    async fn note_unheard(&self, runs: Vec<&mut RunSummary>) -> Result<(), Status> {
        for run in runs {
            if let Some(agent) = &run.running_on {
                run.caveat = self.unheard(agent).await?;
            }
        }
        Ok(())
    }
}

fn page(ledger: &mut Ledger, filter: &RunFilter, seek: Seek, size: u32) -> anyhow::Result<RunPage> {
    let mut runs = summaries(ledger, filter, seek, size + 1)?;
    let has_more = runs.len() > size as usize;
    runs.truncate(size as usize);
    let (has_newer, has_older) = match seek {
        Seek::Newest => (false, has_more),
        Seek::OlderThan(_) => (true, has_more),
        // The first page is always a full one.
        Seek::Oldest | Seek::NewerThan(_) if !has_more => return page(ledger, filter, Seek::Newest, size),
        Seek::Oldest | Seek::NewerThan(_) => {
            runs.reverse();
            (true, seek != Seek::Oldest)
        }
    };
    let is_narrowed = !filter.states.is_empty() || filter.since.is_some() || filter.until.is_some();
    let pinned = if has_newer || is_narrowed { Vec::new() } else { under_way(ledger, filter)? };
    Ok(RunPage { pinned, runs, has_newer, has_older })
}

/// Running before waiting, and the longest first.
fn under_way(ledger: &mut Ledger, filter: &RunFilter) -> anyhow::Result<Vec<RunSummary>> {
    let in_state = |state| RunFilter { states: vec![state], ..filter.clone() };
    let mut runs = summaries(ledger, &in_state(State::Running), Seek::Oldest, MOST_PINNED)?;
    runs.extend(summaries(ledger, &in_state(State::Waiting), Seek::Oldest, MOST_PINNED)?);
    let is_slow = |run: &RunSummary| run.started_at.is_some_and(|at| ms_between(at, moment::now()) > SLOW_BACKFILL_MS);
    runs.retain(|run| run.origin != Origin::Backfill || is_slow(run));
    Ok(runs)
}

pub(super) fn summaries(
    ledger: &mut Ledger,
    filter: &RunFilter,
    seek: Seek,
    limit: u32,
) -> anyhow::Result<Vec<RunSummary>> {
    Ok(ledger.find_runs(filter, seek, limit, Results::OfAgents)?.into_iter().map(summary).collect())
}

fn summary(run: Run) -> RunSummary {
    RunSummary {
        caveat: run.caveat(),
        running_on: run.running_on().cloned(),
        position: run.seq,
        id: run.id,
        job: run.job,
        state: run.state,
        reason: text::as_displayed(&run.reason),
        scheduled_at: run.scheduled_at,
        started_at: run.started_at,
        finished_at: run.finished_at,
        origin: run.detail.origin,
        dry_run: run.detail.dry_run,
        params: run.detail.params,
        member: run.detail.member,
    }
}
