//! Letting a flag change or a cancel go ahead of snapshots. Each takes several syncs, and on a busy
//! disk every one of them would queue behind a flush of pages.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Long enough for the flush under way to end and the order to follow it, even on a virtual disk that
/// is being throttled.
const PAUSE: Duration = Duration::from_millis(250);

/// When the last order came.
#[derive(Default)]
pub struct Precedence(Mutex<Option<Instant>>);

/// One transfer's account of the time that it has given up.
pub struct Courtesy<'a> {
    precedence: &'a Precedence,
    began: Instant,
    paused: Duration,
}

impl Precedence {
    pub fn claim(&self, now: Instant) {
        *self.0.lock() = Some(now);
    }

    pub fn courtesy(&self, began: Instant) -> Courtesy<'_> {
        Courtesy { precedence: self, began, paused: Duration::ZERO }
    }
}

impl Courtesy<'_> {
    /// How long to pause now. After its first second, a transfer gives up at most half of its time, so
    /// that no stream of orders can stall it.
    pub fn pause(&mut self, now: Instant) -> Duration {
        let asked = self.precedence.0.lock().map_or(Duration::ZERO, |at| (at + PAUSE).saturating_duration_since(now));
        let pause = asked.min(((Duration::from_secs(1) + (now - self.began)) / 2).saturating_sub(self.paused));
        self.paused += pause;
        pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transfer_pauses_for_an_order_and_is_not_stalled_by_a_stream_of_them() {
        let precedence = Precedence::default();
        let began = Instant::now();
        let mut courtesy = precedence.courtesy(began);
        let mut now = began;
        assert_eq!(courtesy.pause(now), Duration::ZERO);
        precedence.claim(now);
        assert_eq!((courtesy.pause(now), courtesy.pause(now + PAUSE)), (PAUSE, Duration::ZERO));
        now += PAUSE;
        for _ in 0..10_000 {
            precedence.claim(now);
            now += courtesy.pause(now) + Duration::from_millis(1);
        }
        assert!(now - began <= Duration::from_secs(21));
    }
}
