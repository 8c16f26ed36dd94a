//! Keeping the engine's time, and carrying on when the wall clock steps.

use jiff::Timestamp;
use lantern_base::moment::{self, ms_between};
use lantern_base::span::Span;
use serde_json::json;

use super::Engine;
use crate::planner::Time;

/// The wall clock may drift this far from the monotonic one, between two readings, without a warning.
pub(super) const STEP_MS: i64 = 2000;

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
            self.watching_since = self.watching_since.min(clock.wall);
            self.steady_since_ms = clock.monotonic_ms;
            self.touched.extend(self.jobs.keys().cloned());
        }
        Ok(())
    }

    pub(super) fn time(&self) -> Time {
        Time {
            now: self.clock.wall,
            watching_since: self.watching_since,
            steady_ms: self.clock.monotonic_ms - self.steady_since_ms,
        }
    }

    /// The clock may also have been set back while the coordinator was down.
    pub(super) fn check_clock_against_record(&mut self) -> anyhow::Result<()> {
        let latest = self.jobs.values().filter(|slot| slot.job.is_some()).map(|slot| slot.memory.mark).max();
        let step_ms = latest.map_or(0, |latest| ms_between(latest, self.now()));
        if step_ms < -STEP_MS {
            self.note_step(step_ms)?;
        }
        Ok(())
    }

    fn note_step(&mut self, step_ms: i64) -> anyhow::Result<()> {
        let way = if step_ms > 0 { "forward" } else { "back" };
        let now = self.now();
        let to = moment::local(now, &self.catalog.settings.zone());
        let size = Span::roughly(step_ms.abs());
        self.warn(
            "clock",
            format!("the clock jumped {way} by {size}, to {to}; the schedule goes on, and no run is repeated"),
        );
        self.ledger.record(now, "clock.stepped", "", &json!({ "ms": step_ms })).map(drop)
    }
}
