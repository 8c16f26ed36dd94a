//! How far a wall clock may be ahead, by the monotonic clock and the other machine's.
//!
//! What cannot be taken back, such as asking sealed questions or deleting a backup, goes by the time that is sure.

use std::time::Instant;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::moment::{self, ms_between, plus_ms};
use crate::span::Span;

/// A smaller leap is believed, and two clocks that are this close agree.
pub const SLACK: Span = Span::seconds(300);
/// A leap is believed once it has held this long with no other clock against it.
pub const PROBATION: Span = Span::days(1);

/// Time that the wall clock has gained and that nothing else has seen pass: steps, and the time while the process
/// was down. It reads no clock itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Doubt {
    /// Below zero after a step back, so that the step which corrects it is believed.
    gained_ms: i64,
    /// The other machine's clock has not gained it.
    contradicted: bool,
    /// On the monotonic clock, when the wall clock last gained.
    #[serde(skip)]
    since_ms: i64,
}

impl Doubt {
    /// The wall clock has moved this far beyond the time that is known to have passed.
    pub fn stepped(&mut self, step_ms: i64, monotonic_ms: i64) {
        self.gained_ms = self.gained_ms.saturating_add(step_ms);
        if step_ms > SLACK.ms() {
            self.since_ms = monotonic_ms;
        }
    }

    /// `skew_ms` is the other machine's clock less this one. It can only lessen the doubt, so that a wrong clock
    /// over there holds nothing up by itself.
    pub fn compare(&mut self, skew_ms: i64) {
        if skew_ms.saturating_abs() <= SLACK.ms() {
            self.gained_ms = 0;
        }
        self.gained_ms = self.gained_ms.min(skew_ms.saturating_neg().max(0));
        self.contradicted = self.lead_ms() > 0;
    }

    /// Ends a probation that has been served.
    pub fn review(&mut self, monotonic_ms: i64) {
        if self.lead_ms() > 0 && !self.contradicted && monotonic_ms - self.since_ms >= PROBATION.ms() {
            self.gained_ms = 0;
        }
    }

    /// How far the clock may be ahead.
    pub fn lead_ms(&self) -> i64 {
        if self.gained_ms > SLACK.ms() { self.gained_ms } else { 0 }
    }

    pub fn is_contradicted(&self) -> bool {
        self.contradicted
    }
}

/// The wall clock less what is in doubt, for work that deletes by age.
#[derive(Debug)]
pub struct SureClock {
    doubt: Doubt,
    began: Instant,
    /// The last reading of the wall clock, and of the monotonic one.
    last: (Timestamp, i64),
}

impl SureClock {
    /// `sure` is the last time that it gave in an earlier process.
    pub fn since(sure: Option<Timestamp>) -> Self {
        Self { doubt: Doubt::default(), began: Instant::now(), last: (sure.unwrap_or_else(moment::now), 0) }
    }

    /// `theirs` is the latest time that another machine has told.
    pub fn now(&mut self, theirs: Option<Timestamp>) -> Timestamp {
        let wall = moment::now();
        let monotonic_ms = self.began.elapsed().as_millis() as i64;
        let (wall_before, monotonic_before_ms) = std::mem::replace(&mut self.last, (wall, monotonic_ms));
        self.doubt.stepped(ms_between(wall_before, wall) - (monotonic_ms - monotonic_before_ms), monotonic_ms);
        if let Some(theirs) = theirs {
            self.doubt.compare(ms_between(wall, theirs));
        }
        self.doubt.review(monotonic_ms);
        plus_ms(wall, -self.doubt.lead_ms())
    }

    /// What to log, if the lead is more than a restart explains.
    pub fn warning(&self) -> Option<String> {
        let lead_ms = self.doubt.lead_ms();
        let lead = Span::roughly(lead_ms);
        (lead_ms > PROBATION.ms())
            .then(|| format!("the clock has gained {lead} that no other confirms, so nothing is pruned for that time"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR_MS: i64 = 3_600_000;

    fn after_a_leap() -> Doubt {
        let mut doubt = Doubt::default();
        doubt.stepped(48 * HOUR_MS, 0);
        doubt
    }

    #[test]
    fn a_leap_is_doubted_until_another_clock_agrees_or_it_is_undone_or_has_held_for_a_day() {
        let mut doubt = after_a_leap();
        doubt.review(23 * HOUR_MS);
        assert_eq!(doubt.lead_ms(), 48 * HOUR_MS);
        doubt.review(24 * HOUR_MS);
        assert_eq!(doubt.lead_ms(), 0);

        let mut doubt = after_a_leap();
        doubt.compare(-120_000);
        assert_eq!(doubt.lead_ms(), 0);

        let mut doubt = after_a_leap();
        doubt.stepped(-48 * HOUR_MS, 1000);
        assert_eq!(doubt.lead_ms(), 0);
    }

    #[test]
    fn a_leap_that_another_clock_contradicts_is_never_believed() {
        let mut doubt = after_a_leap();
        doubt.compare(-40 * HOUR_MS);
        doubt.review(1000 * HOUR_MS);
        assert_eq!(doubt.lead_ms(), 40 * HOUR_MS);
    }

    #[test]
    fn neither_a_wrong_clock_elsewhere_nor_a_correction_raises_a_doubt() {
        let mut doubt = Doubt::default();
        doubt.compare(-1000 * HOUR_MS);
        assert_eq!(doubt.lead_ms(), 0);
        doubt.stepped(-5 * HOUR_MS, 0);
        doubt.compare(5 * HOUR_MS);
        doubt.stepped(5 * HOUR_MS, 0);
        assert_eq!(doubt.lead_ms(), 0);
    }
}
