//! The growing pauses between tries at something that may work later. This is the only user of the `backoff` crate.

use std::time::Duration;

use backoff::backoff::Backoff;

/// They never run out, so it is for the caller to give up.
pub struct Pauses(backoff::ExponentialBackoff);

impl Pauses {
    pub fn doubling(first: Duration, longest: Duration) -> Self {
        Self::new(first, longest, 2.0, 0.0)
    }

    /// About a second at first, and never over ten. The jitter keeps a fleet from returning all at once.
    pub fn reconnecting() -> Self {
        Self::reconnecting_up_to(Duration::from_millis(7500))
    }

    /// For an agent with a standby to find, which must not sleep through the change of leader.
    pub fn reconnecting_eagerly() -> Self {
        Self::reconnecting_up_to(Duration::from_millis(1500))
    }

    fn reconnecting_up_to(longest: Duration) -> Self {
        Self::new(Duration::from_millis(800), longest, 1.3, 0.3)
    }

    fn new(first: Duration, longest: Duration, growth: f64, jitter: f64) -> Self {
        let backoff = backoff::ExponentialBackoffBuilder::new()
            .with_initial_interval(first)
            .with_multiplier(growth)
            .with_randomization_factor(jitter)
            .with_max_interval(longest)
            .with_max_elapsed_time(None)
            .build();
        Self(backoff)
    }

    pub fn pause(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }

    /// After a success, the next pause is the first again.
    pub fn reset(&mut self) {
        self.0.reset();
    }

    /// For a failure of another kind. The pauses go on from their present length, within the new bounds.
    pub fn keep_between(&mut self, shortest: Duration, longest: Duration) {
        self.0.current_interval = self.0.current_interval.clamp(shortest, longest);
        self.0.max_interval = longest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_to_reconnect_start_near_a_second_and_stay_under_ten() {
        let mut pauses = Pauses::reconnecting();
        let seconds: Vec<f64> = (0..5000).map(|_| pauses.pause().as_secs_f64()).collect();
        assert!((0.5..1.1).contains(&seconds[0]));
        assert!(seconds[100..].iter().all(|pause| (5.0..10.0).contains(pause)));
    }

    #[test]
    fn doubling_pauses_keep_to_their_bounds_and_start_again_after_a_success() {
        let next = |pauses: &mut Pauses, count| -> Vec<u64> { (0..count).map(|_| pauses.pause().as_secs()).collect() };
        let mut pauses = Pauses::doubling(Duration::from_secs(1), Duration::from_secs(20));
        assert_eq!(next(&mut pauses, 7), [1, 2, 4, 8, 16, 20, 20]);
        pauses.reset();
        assert_eq!(next(&mut pauses, 2), [1, 2]);
        pauses.keep_between(Duration::from_secs(30), Duration::from_secs(100));
        assert_eq!(next(&mut pauses, 3), [30, 60, 100]);
    }
}
