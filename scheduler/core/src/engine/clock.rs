//! Keeping the engine's time, and noticing when the wall clock steps.

use jiff::Timestamp;
use lantern_base::moment::ms_between;

use crate::planner::Time;

/// The wall clock may drift this far from the monotonic one, between two readings, without a warning.
pub const STEP_MS: i64 = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Clock {
    pub wall: Timestamp,
    /// From any fixed start.
    pub monotonic_ms: i64,
}

pub struct Timekeeper {
    clock: Clock,
    /// Due times before this were missed.
    watching_since: Timestamp,
    /// On the monotonic clock, when the wall clock last went back or the engine was opened.
    steady_since_ms: i64,
}

/// What the wall clock did between two readings.
pub struct Movement {
    /// How far it moved beyond the time that passed.
    pub step_ms: i64,
    pub went_back: bool,
}

impl Timekeeper {
    pub fn new(clock: Clock) -> Self {
        Self { clock, watching_since: clock.wall, steady_since_ms: clock.monotonic_ms }
    }

    pub fn set(&mut self, clock: Clock) -> Movement {
        let before = std::mem::replace(&mut self.clock, clock);
        let passed_ms = clock.monotonic_ms - before.monotonic_ms;
        let went_back = clock.wall < before.wall;
        if went_back {
            self.watching_since = self.watching_since.min(clock.wall);
            self.steady_since_ms = clock.monotonic_ms;
        }
        Movement { step_ms: ms_between(before.wall, clock.wall) - passed_ms, went_back }
    }

    pub fn monotonic_ms(&self) -> i64 {
        self.clock.monotonic_ms
    }

    pub fn time(&self) -> Time {
        Time {
            now: self.clock.wall,
            watching_since: self.watching_since,
            steady_ms: self.clock.monotonic_ms - self.steady_since_ms,
        }
    }
}
