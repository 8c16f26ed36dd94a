//! Which buttons fit under a message about a run.

use lantern_jobs::change::Change;
use lantern_jobs::job::{Followed, Job, Trigger};

use super::batch::Batch;
use super::schedules::Schedules;
use crate::channels::{Channel, Shortcut};
use crate::run::Run;

/// How far back the change that a run follows is looked for.
const RECENT_CHANGES: u32 = 1000;

/// `is_over` says that no attempt of the run is still to come.
pub fn for_alert(
    batch: &mut Batch,
    schedules: &mut Schedules,
    job: &Job,
    run: &Run,
    is_over: bool,
) -> anyhow::Result<Vec<Shortcut>> {
    let mut shortcuts = Vec::new();
    if is_over {
        shortcuts.push(Shortcut::RunAgain);
    }
    let comes_again = matches!(job.trigger, Trigger::Repeating(_) | Trigger::After { .. });
    if comes_again && schedules.memory(&job.name).pause_at(batch.now()).is_none() {
        shortcuts.push(Shortcut::Snooze);
    }
    if is_over {
        shortcuts.extend(for_result(batch, schedules, job, run)?);
    }
    Ok(shortcuts)
}

/// An undo of what a write-back wrote, or of the change that another run follows, while that stands.
pub fn for_result(batch: &mut Batch, schedules: &Schedules, job: &Job, run: &Run) -> anyhow::Result<Vec<Shortcut>> {
    if !schedules.settings().channels.values().any(Channel::takes_orders) {
        return Ok(Vec::new());
    }
    let change = if job.kind.agent_stores().is_empty() {
        followed_change(batch, job, run)?.filter(Change::stands)
    } else {
        batch.ledger.changes_of_run(&run.id)?.into_iter().map(|found| found.change).find(Change::stands)
    };
    Ok(change.map(|change| Shortcut::Undo(change.id)).into_iter().collect())
}

fn followed_change(batch: &mut Batch, job: &Job, run: &Run) -> anyhow::Result<Option<Change>> {
    let (Some(Followed::Change(target)), Some(at)) = (job.trigger.followed(), run.detail.followed_at) else {
        return Ok(None);
    };
    let changes = batch.ledger.changes(RECENT_CHANGES)?.into_iter().filter(|found| found.agent == target.agent);
    let latest = changes.map(|found| found.change).find(|change| change.affects(&target.name));
    Ok(latest.filter(|change| change.at <= at))
}
