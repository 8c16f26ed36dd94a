//! Keeping the engine's time, and carrying on when the wall clock steps.

use jiff::Timestamp;
use lantern_jobs::moment::{self, ms_between};
use lantern_jobs::span::Span;
use serde_json::json;

use super::Engine;
use crate::run::Origin;

/// The wall clock may drift this far from the monotonic one, between two readings, without a warning.
const STEP_MS: i64 = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Clock {
    pub wall: Timestamp,
    /// From any fixed start.
    pub monotonic_ms: i64,
}

impl Engine {
    /// Call before each batch of events.
    pub fn set_clock(&mut self, clock: Clock) -> anyhow::Result<()> {
        let before = std::mem::replace(&mut self.clock, clock);
        let step_ms = ms_between(before.wall, clock.wall) - (clock.monotonic_ms - before.monotonic_ms);
        if step_ms.abs() > STEP_MS {
            self.note_step(step_ms)?;
        }
        if clock.wall < before.wall {
            self.carry_on_from_earlier_time()?;
        }
        Ok(())
    }

    /// The clock may also have been set back while the coordinator was down.
    pub(super) fn check_clock_against_record(&mut self) -> anyhow::Result<()> {
        let latest = self.jobs.values().filter(|slot| slot.job.is_some()).map(|slot| slot.memory.mark).max();
        let step_ms = latest.map_or(0, |latest| ms_between(latest, self.now()));
        if step_ms < -STEP_MS {
            self.note_step(step_ms)?;
        }
        if step_ms < 0 { self.carry_on_from_earlier_time() } else { Ok(()) }
    }

    fn note_step(&mut self, step_ms: i64) -> anyhow::Result<()> {
        let (way, now) = (if step_ms > 0 { "forward" } else { "back" }, self.now());
        let to = moment::local(now, &self.catalog.settings.zone());
        let size = Span::roughly(step_ms.abs());
        self.warn(
            "clock",
            format!("the clock jumped {way} by {size}, to {to}; the schedule goes on, and no run is repeated"),
        );
        self.ledger.record(now, "clock.stepped", "", &json!({ "ms": step_ms })).map(drop)
    }

    fn carry_on_from_earlier_time(&mut self) -> anyhow::Result<()> {
        let now = self.now();
        self.watching_since = self.watching_since.min(now);
        self.touched.extend(self.jobs.keys().cloned());
        // Such a run would hold up its schedule until then. It comes round again with its time.
        let waiting = self.jobs.values().flat_map(|slot| slot.waiting.iter());
        let premature = waiting
            .filter(|(_, run)| run.detail.origin == Origin::Schedule && run.detail.turn == 0 && run.scheduled_at > now);
        for (job, key) in premature.map(|(key, run)| (run.job.clone(), key.clone())).collect::<Vec<_>>() {
            if let Some(run) = self.take_waiting(&job, &key) {
                self.miss(run, "the clock was set back to before its time".into())?;
            }
        }
        Ok(())
    }
}
