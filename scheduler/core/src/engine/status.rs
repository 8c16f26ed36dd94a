//! How a job or an agent stands now, for `status`, the dashboard and the metrics.

use jiff::Timestamp;
use lantern_base::moment::{self, ms_between};
use lantern_base::names::{JobName, PeerName};
use lantern_base::span::Span;
use lantern_base::switches;
use lantern_jobs::job::{Job, Trigger};
use lantern_proto::v1;

use super::agents::{Agent, Agents};
use super::dispatch::{ActiveRuns, needed};
use super::schedules::Schedule;
use crate::planner::Memory;
use crate::run::Origin;

/// A run that has waited this long past its time shows as late.
const LATE_MS: i64 = 5000;

pub fn of_job(
    name: &JobName,
    schedule: &Schedule,
    agents: &Agents,
    runs: &ActiveRuns,
    now: Timestamp,
) -> v1::JobStatus {
    let text = |time: Timestamp| time.to_string();
    let job = schedule.job.as_ref();
    let memory = &schedule.memory;
    let pause = memory.pause_at(now);
    let oldest = runs.waiting(name).next();
    let outside_window = job.is_some_and(|job| job.window.is_some_and(|window| window.open_from(now, &job.zone) > now));
    let late =
        oldest.is_some_and(|run| run.detail.origin != Origin::Backfill && ms_between(run.scheduled_at, now) > LATE_MS);
    v1::JobStatus {
        name: name.to_string(),
        next_at: schedule.next_due.map(text),
        paused: pause.is_some(),
        error: schedule.error.clone(),
        kind: job.map(|job| job.kind.name().to_owned()),
        schedule: job.is_some().then(|| memory.schedule.clone()),
        paused_until: pause.and_then(|pause| pause.until).map(text),
        running: runs.count_running(name) as u32,
        waiting: (runs.count_waiting(name) + runs.in_review_of(name).count()) as u32,
        waiting_for: oldest
            .or(runs.in_review_of(name).next())
            .map(|run| run.reason.clone())
            .or_else(|| awaited(schedule)),
        progress: runs.running_of(name).find(|run| run.detail.tells_progress).map(|run| run.reason.clone()),
        late: late && !outside_window,
        last_run: memory.last.as_ref().map(|(id, ..)| id.to_string()),
        last_state: memory.last.as_ref().map(|(_, state, _)| state.to_string()),
        last_at: memory.last.as_ref().map(|(.., at)| text(*at)),
        last_success_at: memory.last_success.map(text),
        off: job.and_then(|job| switched_off(job, agents)),
        shadow: job.and_then(|job| shadowed(job, agents)),
        failures: memory.failures(),
        unseen: unseen(memory),
    }
}

fn unseen(memory: &Memory) -> Option<v1::UnseenFailures> {
    let count = memory.failures().saturating_sub(memory.failures_seen);
    let mut latest = memory.last_failed_run.iter().chain(&memory.last);
    let (run, state, at) = latest.find(|(_, state, _)| state.is_failure())?;
    (count > 0).then(|| v1::UnseenFailures {
        count,
        last_run: run.to_string(),
        last_state: state.to_string(),
        last_at: at.to_string(),
    })
}

fn switched_off(job: &Job, agents: &Agents) -> Option<String> {
    on_every_member(job, agents, |offer| switches::obstacle(offer, &job.name, job.kind.written_store()))
}

fn shadowed(job: &Job, agents: &Agents) -> Option<String> {
    let store = job.kind.written_store()?;
    on_every_member(job, agents, |offer| {
        switches::shadow(offer, &job.name, store).map(|file| format!("the switch {file} is on shadow"))
    })
}

/// What is `found` in the offer of an agent that the job needs, if there is such an agent for each of its runs.
fn on_every_member(job: &Job, agents: &Agents, found: impl Fn(&v1::Offer) -> Option<String>) -> Option<String> {
    let on_agent = |agent: &PeerName| Some(format!("on {agent}, {}", found(&agents.link(agent)?.offer)?));
    let members = agents.members(job);
    let each: Option<Vec<String>> =
        members.iter().map(|member| needed(job, member.as_ref()).find_map(on_agent)).collect();
    each?.into_iter().next()
}

/// What a one-off that is not yet due is waiting for.
fn awaited(schedule: &Schedule) -> Option<String> {
    let job = schedule.job.as_ref()?;
    let Some(pending) = schedule.memory.pending.first() else {
        if schedule.memory.spent {
            return None;
        }
        return job.trigger.followed().map(|followed| format!("waiting for {followed}"));
    };
    let until = moment::local(pending.due, &job.zone);
    Some(match (&job.trigger, pending.followed_at) {
        _ if pending.extends_from.is_some() => format!("waiting for more rows, until {until}"),
        (Trigger::After { followed, at, .. }, Some(event)) if *at != Some(pending.due) => {
            let delay = Span::roughly(ms_between(event, pending.due));
            format!("waiting for the delay of {delay} after {followed}, until {until}")
        }
        _ => format!("waiting for its time, {until}"),
    })
}

pub fn of_agent(name: &PeerName, agent: &Agent, runs: &ActiveRuns) -> v1::AgentStatus {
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
        running: runs.count_on(Some(name)) as u32,
        draining: link.map(|link| link.offer.draining),
    }
}
