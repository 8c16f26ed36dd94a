//! What an operator can ask of the schedule: run, cancel, pause, backfill and freeze.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use lantern_base::moment::{self, plus_ms};
use lantern_base::names::{JobName, RunId};
use lantern_base::span::Span;
use lantern_base::state::State;
use lantern_jobs::freeze::Seal;
use lantern_jobs::job::{Host, Job, Trigger};
use lantern_proto::v1;
use serde_json::json;

use super::{Engine, Refusal};
use crate::ledger::Freeze;
use crate::planner::{Due, Pause};
use crate::run::{Detail, Origin, Run};

const LARGEST_BACKFILL: usize = 10_000;

#[derive(Debug, Clone, Default)]
pub struct RunOrder {
    pub job: String,
    pub by: String,
    pub dry_run: bool,
    /// Someone is waiting for the result.
    pub attended: bool,
    pub params: BTreeMap<String, String>,
}

impl Engine {
    /// The job's last good definition.
    pub fn job(&self, name: &str) -> Result<Arc<Job>, Refusal> {
        let slot = self.jobs.get(name);
        slot.and_then(|slot| slot.job.clone()).ok_or_else(|| match slot.and_then(|slot| slot.error.clone()) {
            Some(error) => Refusal::Invalid(error),
            None => Refusal::NotFound(self.catalog.no_such_job(name)),
        })
    }

    /// One run, or one for each agent of a group.
    pub fn run_now(&mut self, order: RunOrder) -> anyhow::Result<Vec<RunId>> {
        let job = self.job(&order.job)?;
        let now = self.now();
        check_params(&job, &order.params)?;
        let followed_at = self.slot(&job.name).memory.followed_at;
        let since =
            followed_at.filter(|_| matches!(job.trigger.followed(), Some(lantern_jobs::job::Followed::Change(_))));
        let too_early = too_early(&job, followed_at, now).filter(|_| !order.dry_run);
        let due = Due { at: now, origin: Origin::Manual, missed: false, overtaken: false, since, followed_at };
        let RunOrder { by, dry_run, attended, params, .. } = order;
        let detail = Detail {
            origin: due.origin,
            by: Some(by),
            dry_run,
            attended,
            params,
            since,
            followed_at,
            ..Detail::default()
        };
        let mut ids = Vec::new();
        for member in self.members(&job) {
            let run = Run::new(self.fresh_id(&job.name)?, &job.name, now, Detail { member, ..detail.clone() });
            ids.push(run.id.clone());
            match too_early.clone() {
                Some(reason) => self.finish(run, State::Skipped, reason)?,
                None => self.admit(&job, run, &due)?,
            }
        }
        // Now, so that the next order in this batch sees it running.
        self.plan()?;
        Ok(ids)
    }

    pub fn cancel(&mut self, id: &RunId, by: &str) -> anyhow::Result<()> {
        let why = format!("cancelled by {by}");
        let run = self.stored_run(id)?;
        if run.state.has_ended() {
            return Err(Refusal::NotNow(format!("the run {id} has already ended as {}", run.state)).into());
        }
        if run.state == State::Running {
            return self.stop_running(id, &why);
        }
        self.take_waiting(&run.job, &(run.scheduled_at, run.id))
            .map_or(Ok(()), |run| self.finish(run, State::Cancelled, why))
    }

    /// As it will be once all that has happened so far is committed.
    pub fn stored_run(&mut self, id: &RunId) -> anyhow::Result<Run> {
        if let Some(running) = self.running(id) {
            return Ok(running.clone());
        }
        Ok(self.ledger.run(id)?.ok_or_else(|| Refusal::no_such_run(id))?)
    }

    pub fn pause(&mut self, name: &str, lasting: Option<Span>, by: &str) -> anyhow::Result<v1::JobStatus> {
        let until = lasting.map(|lasting| plus_ms(self.now(), lasting.ms()));
        self.set_pause(&self.job(name)?.name, Some(Pause { until, why: format!("by {by}") }), by)
    }

    pub fn resume(&mut self, name: &str, by: &str) -> anyhow::Result<v1::JobStatus> {
        self.set_pause(&self.job(name)?.name, None, by)
    }

    pub(super) fn set_pause(
        &mut self,
        name: &JobName,
        pause: Option<Pause>,
        by: &str,
    ) -> anyhow::Result<v1::JobStatus> {
        // What is already due is decided under the old state.
        self.plan()?;
        let kind = if pause.is_some() { "job.paused" } else { "job.resumed" };
        self.ledger.record(self.clock.wall, kind, name, &json!({ "by": by, "pause": pause }))?;
        self.memory(name).pause = pause;
        Ok(self.job_status(name, &self.jobs[name]))
    }

    /// Runs the due times from `from` up to, not including, `to` that have not started.
    pub fn backfill(&mut self, name: &str, from: &str, to: &str, by: &str) -> anyhow::Result<v1::Backfilled> {
        let job = self.job(name)?;
        let dues =
            backfill_times(&job, from, to, self.now()).map_err(|cause| Refusal::Invalid(format!("{cause:#}")))?;
        self.plan()?;
        let members = self.members(&job);
        if let (Host::Group(pattern), [None]) = (&job.host, &members[..]) {
            return Err(Refusal::Invalid(format!("no enrolled agent matches {pattern:?}")).into());
        }
        let mut made = v1::Backfilled::default();
        for (at, member) in dues.into_iter().flat_map(|at| members.iter().map(move |member| (at, member.clone()))) {
            let detail = Detail { origin: Origin::Backfill, member, by: Some(by.to_owned()), ..Detail::default() };
            match self.claim(&job, at, detail, |_| true)? {
                Some(run) => {
                    made.runs.push(run.id.to_string());
                    self.store(run)?;
                }
                None => made.already_run += 1,
            }
        }
        Ok(made)
    }

    /// Gives the freeze, and how many there have now been.
    pub fn freeze(&mut self, name: &JobName, seal: Seal, by: &str) -> anyhow::Result<(Freeze, usize)> {
        let after_a_result = self.slot(name).memory.has_result;
        let coordinator = self.setup.coordinator.clone().unwrap_or_default();
        let freeze = Freeze { at: self.now(), by: by.to_owned(), coordinator, after_a_result, seal };
        self.ledger.add_freeze(name, &freeze)?;
        Ok((freeze, self.ledger.freezes(name)?.len()))
    }
}

impl Refusal {
    pub fn no_such_run(id: &str) -> Self {
        Self::NotFound(format!("there is no run {id:?}; `lantern runs` lists them"))
    }
}

fn check_params(job: &Job, given: &BTreeMap<String, String>) -> Result<(), Refusal> {
    match given.keys().find(|name| !job.kind.takes_param(name)) {
        Some(name) => Err(Refusal::Invalid(format!(
            "the job {} has no parameter {name:?}; only a command's `params` can be set",
            job.name
        ))),
        None => Ok(()),
    }
}

/// A readout by hand must not spend its sealed questions before its delay is over.
fn too_early(job: &Job, followed_at: Option<Timestamp>, now: Timestamp) -> Option<String> {
    if !job.kind.needs_freeze() {
        return None;
    }
    let Trigger::After { followed, delays, .. } = &job.trigger else { return None };
    let delay = delays.first().filter(|delay| delay.ms() > 0 || followed_at.is_none())?;
    let when = match followed_at.map(|event| plus_ms(event, delay.ms())) {
        Some(over) if over <= now => return None,
        Some(over) => format!("is over at {}", moment::local(over, &job.zone)),
        None => "has not begun".to_owned(),
    };
    Some(format!(
        "refused as too early: its delay of {delay} after {followed} {when}; `--dry-run` checks it without running it"
    ))
}

fn backfill_times(job: &Job, from: &str, to: &str, now: Timestamp) -> anyhow::Result<Vec<Timestamp>> {
    let Trigger::Repeating(calendar) = &job.trigger else {
        anyhow::bail!("only a job with `cron` or `every` can be backfilled")
    };
    let from = moment::parse(from, &job.zone)?;
    let to = moment::parse(to, &job.zone)?;
    anyhow::ensure!(from < to, "--from must be before --to");
    anyhow::ensure!(from <= now, "--from is in the future, and a run is never early");
    let dues: Vec<_> = calendar
        .after(plus_ms(from, -1))
        .take_while(|due| *due < to && *due <= now)
        .take(LARGEST_BACKFILL + 1)
        .collect();
    anyhow::ensure!(
        dues.len() <= LARGEST_BACKFILL,
        "that is over {LARGEST_BACKFILL} due times; backfill a shorter stretch"
    );
    Ok(dues)
}
