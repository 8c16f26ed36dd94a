//! Keeping apart the runs that would spoil each other through a flag that one of them holds.

use lantern_base::names::{PeerName, Target};
use lantern_jobs::job::{Followed, Job};

use super::ActiveRuns;
use crate::engine::schedules::Schedules;
use crate::run::Run;

/// Between two holders the agent has the last word, since two names can mean one flag.
pub(super) fn reason_to_wait(runs: &ActiveRuns, schedules: &Schedules, job: &Job, run: &Run) -> Option<String> {
    if run.detail.dry_run || !is_measurement(job) {
        return None;
    }
    runs.running_on(None).filter(|other| !other.detail.dry_run).find_map(|other| {
        let running = schedules.definition(&other.job)?;
        let why = clash(job, &running)?;
        Some(format!("waiting for {} to end, since {why}", other.id))
    })
}

fn clash(job: &Job, running: &Job) -> Option<String> {
    match (held_by(job), held_by(running)) {
        (Some(wanted), Some(held)) if wanted == held => Some(format!("it has the flag {held}")),
        (None, Some(held)) if may_measure(job, &held.agent) => {
            Some(format!("it has the flag {held}, and this run would measure one of its arms"))
        }
        (Some(wanted), None) if is_measurement(running) && may_measure(running, &wanted.agent) => {
            Some(format!("setting {wanted} would change what it measures"))
        }
        _ => None,
    }
}

fn held_by(job: &Job) -> Option<&Target> {
    job.kind.held_flag().map(|(flag, _)| flag)
}

/// It spends sealed questions on a score.
fn is_measurement(job: &Job) -> bool {
    job.kind.series().is_some()
}

/// Nothing says whom a program questions, so a job that names no agent may measure any.
fn may_measure(job: &Job, agent: &PeerName) -> bool {
    let mut named: Vec<&PeerName> = job.agents_asked().collect();
    if let Some(Followed::Change(target)) = job.trigger.followed() {
        named.push(&target.agent);
    }
    named.is_empty() || named.contains(&agent)
}
