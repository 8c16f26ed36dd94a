//! The time as the planner is given it, and when a delay is over on a clock that can be set back.

use jiff::Timestamp;
use lantern_base::moment::{ms_between, plus_ms};
use lantern_jobs::job::{Job, Trigger};

use super::Pending;
use crate::run::{Origin, Run};

#[derive(Debug, Clone, Copy)]
pub struct Time {
    pub now: Timestamp,
    /// Due times before this passed while the coordinator was down.
    pub watching_since: Timestamp,
    /// How long, on the monotonic clock, the wall clock is known not to have gone back.
    pub steady_ms: i64,
}

impl Time {
    /// When a one-off may run. That is its due time, unless the clock has gone back to before its delay
    /// began, which could put it decades away. The delay is then waited out once more, in steady time.
    /// Nothing stored is moved, so a clock that is only briefly behind brings nothing forward.
    pub(super) fn ripe_at(self, job: &Job, pending: &Pending) -> Timestamp {
        let delay = match (job.kind.extension(), &job.trigger, pending.followed_at) {
            (extension, ..) if job.kind.needs_freeze() && pending.extends_from.is_some() => {
                extension.map(|wait| (plus_ms(pending.due, -wait.ms()), wait.ms(), None))
            }
            (_, Trigger::After { at: Some(at), delays, .. }, Some(event)) => {
                delays.first().map(|delay| (event, delay.ms(), Some(*at)))
            }
            (_, _, event) => event.map(|event| (event, ms_between(event, pending.due), None)),
        };
        let Some((_, delay_ms, at)) = delay.filter(|(began, ..)| *began > self.now) else { return pending.due };
        let over = plus_ms(self.now, delay_ms - self.steady_ms);
        at.map_or(over, |at| at.max(over)).min(pending.due)
    }

    /// When the run's first attempt may start.
    pub(super) fn earliest_start(self, job: &Job, run: &Run) -> Timestamp {
        let due = run.scheduled_at;
        let detail = &run.detail;
        let extends_from = if detail.origin == Origin::Extension { detail.since } else { None };
        match detail.origin {
            Origin::Manual => self.now,
            Origin::Schedule | Origin::Backfill => due,
            Origin::Once | Origin::Extension => {
                self.ripe_at(job, &Pending { due, followed_at: detail.followed_at, extends_from })
            }
        }
    }
}
