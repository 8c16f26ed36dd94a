//! How things stand now, for `status`, the dashboard and the metrics.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use lantern_base::moment::{self, ms_between};
use lantern_base::names::{JobName, PeerName};
use lantern_base::span::Span;
use lantern_base::state::State;
use lantern_jobs::job::{Job, Trigger};
use lantern_proto::v1;

use super::agents::Agent;
use super::{Engine, Slot};
use crate::run::Origin;

/// A run that has waited this long past its time shows as late.
const LATE_MS: i64 = 5000;

#[derive(Debug, Clone, Default)]
pub struct Histogram {
    /// How many were at most each of `BOUNDS_MS`.
    pub within: [u64; Self::BOUNDS_MS.len()],
    pub count: u64,
    pub sum_ms: i64,
}

impl Histogram {
    pub const BOUNDS_MS: [i64; 9] = [1, 5, 10, 50, 100, 1000, 10_000, 60_000, 3_600_000];

    pub(super) fn observe(&mut self, ms: i64) {
        self.within.iter_mut().zip(Self::BOUNDS_MS).for_each(|(count, bound)| *count += u64::from(ms <= bound));
        self.count += 1;
        self.sum_ms = self.sum_ms.saturating_add(ms);
    }
}

impl Engine {
    /// The agents and the jobs, without channels or warnings.
    pub fn status(&self) -> v1::Status {
        let listed = self.jobs.iter().filter(|(_, slot)| is_listed(slot));
        v1::Status {
            agents: self.agent_statuses(),
            jobs: listed.map(|(name, slot)| self.job_status(name, slot)).collect(),
            channels: Vec::new(),
            warnings: Vec::new(),
            now: self.now().to_string(),
            timezone: self.catalog.settings.zone().iana_name().unwrap_or("UTC").to_owned(),
        }
    }

    pub fn agent_statuses(&self) -> Vec<v1::AgentStatus> {
        self.agents.iter().filter(|(_, agent)| agent.enrolled).map(|(name, agent)| agent_status(name, agent)).collect()
    }

    /// `None` unless the job has a file.
    pub fn status_of_job(&self, name: &str) -> Option<v1::JobStatus> {
        let (name, slot) = self.jobs.get_key_value(name).filter(|(_, slot)| is_listed(slot))?;
        Some(self.job_status(name, slot))
    }

    /// The definitions in force.
    pub fn jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.jobs.values().filter_map(|slot| slot.job.as_ref())
    }

    /// The readouts that may yet run, with when that is if it is known.
    pub fn readouts_to_come(&self) -> Vec<(Arc<Job>, Option<Timestamp>)> {
        let to_come =
            self.jobs.values().filter(|slot| !slot.memory.spent || slot.next_due.is_some() || !slot.waiting.is_empty());
        to_come
            .filter_map(|slot| Some((slot.job.clone().filter(|job| job.kind.needs_freeze())?, slot.next_due)))
            .collect()
    }

    /// How many runs of each job have ended in each state.
    pub fn ended_counts(&self) -> Vec<(JobName, BTreeMap<State, u64>)> {
        self.jobs
            .iter()
            .filter(|(_, slot)| slot.job.is_some())
            .map(|(name, slot)| (name.clone(), slot.memory.ended.clone()))
            .collect()
    }

    pub fn lateness(&self) -> Histogram {
        self.lateness.clone()
    }

    pub(super) fn job_status(&self, name: &JobName, slot: &Slot) -> v1::JobStatus {
        let now = self.now();
        let text = |time: Timestamp| time.to_string();
        let pause = slot.memory.pause_at(now);
        let oldest = slot.waiting.values().next();
        let outside_window = slot
            .job
            .as_ref()
            .is_some_and(|job| job.window.is_some_and(|window| window.open_from(now, &job.zone) > now));
        let late = oldest
            .is_some_and(|run| run.detail.origin != Origin::Backfill && ms_between(run.scheduled_at, now) > LATE_MS);
        v1::JobStatus {
            name: name.to_string(),
            next_at: slot.next_due.map(text),
            paused: pause.is_some(),
            error: slot.error.clone(),
            kind: slot.job.as_ref().map(|job| job.kind.name().to_owned()),
            schedule: slot.job.as_ref().map(|_| slot.memory.schedule.clone()),
            paused_until: pause.and_then(|pause| pause.until).map(text),
            running: slot.running.len() as u32,
            waiting: slot.waiting.len() as u32,
            waiting_for: oldest.map(|run| run.reason.clone()).or_else(|| awaited(slot)),
            late: late && !outside_window,
            last_run: slot.memory.last.as_ref().map(|(id, ..)| id.to_string()),
            last_state: slot.memory.last.as_ref().map(|(_, state, _)| state.to_string()),
            last_at: slot.memory.last.as_ref().map(|(.., at)| text(*at)),
            last_success_at: slot.memory.last_success.map(text),
        }
    }
}

/// The slot of a job whose file is gone stays, for its memory.
fn is_listed(slot: &Slot) -> bool {
    slot.job.is_some() || slot.error.is_some()
}

/// What a one-off that is not yet due is waiting for.
fn awaited(slot: &Slot) -> Option<String> {
    let job = slot.job.as_ref()?;
    let Some(pending) = slot.memory.pending.first() else {
        return job.trigger.followed().filter(|_| !slot.memory.spent).map(|followed| format!("waiting for {followed}"));
    };
    let until = moment::local(pending.due, &job.zone);
    Some(match (&job.trigger, pending.followed_at) {
        _ if pending.extends_from.is_some() => format!("waiting for more rows, until {until}"),
        (Trigger::After { followed, at, .. }, Some(event)) if *at != Some(pending.due) => {
            format!(
                "waiting for the delay of {} after {followed}, until {until}",
                Span::roughly(ms_between(event, pending.due))
            )
        }
        _ => format!("waiting for its time, {until}"),
    })
}

fn agent_status(name: &PeerName, agent: &Agent) -> v1::AgentStatus {
    let link = agent.link.as_ref();
    v1::AgentStatus {
        name: name.to_string(),
        online: link.is_some(),
        seen_at: agent.seen_at.map(|time| time.to_string()),
        version: link.map(|link| link.version.clone()),
        skew_ms: link.map(|link| link.skew_ms),
        master_off: link.map(|link| link.offer.master_off),
        error: link.and_then(|link| link.offer.error.clone()),
        switches: link.map(|link| link.offer.switches.clone()).unwrap_or_default(),
        services: link.map(|link| link.offer.services.clone()).unwrap_or_default(),
        running: agent.running as u32,
        draining: link.map(|link| link.offer.draining),
    }
}
