//! The pauses between tries to reconnect. This is the only user of the `backoff` crate.

use std::time::Duration;

use backoff::backoff::Backoff;

/// About a second at first, never over ten, and never giving up.
pub struct Pauses(backoff::ExponentialBackoff);

/// With the jitter on top, the longest pause is just under 10 s.
const LONGEST: Duration = Duration::from_millis(7500);

impl Pauses {
    pub fn new() -> Self {
        Self::up_to(LONGEST)
    }

    /// For an agent with a standby to find, which must not sleep through the change of leader.
    pub fn eager() -> Self {
        Self::up_to(Duration::from_millis(1500))
    }

    fn up_to(longest: Duration) -> Self {
        Self(
            backoff::ExponentialBackoffBuilder::new()
                .with_initial_interval(Duration::from_millis(800))
                .with_multiplier(1.3)
                .with_randomization_factor(0.3)
                .with_max_interval(longest)
                .with_max_elapsed_time(None)
                .build(),
        )
    }

    pub fn pause(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(LONGEST)
    }
}

impl Default for Pauses {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_start_near_a_second_and_stay_under_ten() {
        let mut pauses = Pauses::new();
        let seconds: Vec<f64> = (0..5000).map(|_| pauses.pause().as_secs_f64()).collect();
        assert!((0.5..1.1).contains(&seconds[0]));
        assert!(seconds[100..].iter().all(|pause| (5.0..10.0).contains(pause)));
    }
}
