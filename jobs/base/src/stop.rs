//! Telling blocking work to end, because it was cancelled or its time is up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::span::Span;

/// Why work was told to end.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Halt {
    #[error("timed out after {0}")]
    TimedOut(Span),
    #[error("{0}")]
    Cancelled(String),
    #[error("the agent was shut down while this was running")]
    ShutDown,
}

/// A shared signal that work polls. It runs on the monotonic clock, so no step of the wall clock
/// moves its deadline.
#[derive(Debug, Clone, Default)]
pub struct Stop {
    deadline: Option<(Instant, Span)>,
    grace: Duration,
    cancelled: Arc<(Mutex<Option<Halt>>, Condvar)>,
    urgent: Arc<AtomicBool>,
}

impl Stop {
    /// A signal that has no deadline.
    pub fn never() -> Self {
        Self::default()
    }

    pub fn after(timeout: Span) -> Self {
        Self::never().within(timeout)
    }

    /// The same signal, with a deadline no later than `timeout` from now. Both share `cancel`.
    pub fn within(&self, timeout: Span) -> Self {
        let new = Instant::now().checked_add(timeout.duration()).map(|at| (at, timeout));
        let deadline = [self.deadline, new].into_iter().flatten().min_by_key(|(at, _)| *at);
        Self { deadline, ..self.clone() }
    }

    /// The same signal, which leaves a program this long to save its work.
    pub fn with_grace(self, grace: Span) -> Self {
        Self { grace: grace.duration(), ..self }
    }

    /// How long a program may go on once it has been told to end.
    pub fn grace(&self) -> Duration {
        if self.urgent.load(Ordering::Relaxed) { Duration::ZERO } else { self.grace }
    }

    /// Allows no grace, and cuts short one that has begun.
    pub fn raise_urgently(&self, halt: Halt) {
        self.urgent.store(true, Ordering::Relaxed);
        self.raise(halt);
    }

    pub fn cancel(&self, reason: impl Into<String>) {
        self.raise(Halt::Cancelled(reason.into()));
    }

    /// The first cause given is the one that stays.
    pub fn raise(&self, halt: Halt) {
        self.cancelled.0.lock().get_or_insert(halt);
        self.cancelled.1.notify_all();
    }

    pub fn check(&self) -> Result<(), Halt> {
        if let Some(halt) = self.cancelled.0.lock().clone() {
            return Err(halt);
        }
        match self.deadline {
            Some((at, timeout)) if Instant::now() >= at => Err(Halt::TimedOut(timeout)),
            _ => Ok(()),
        }
    }

    /// Time left before the deadline, if there is one.
    pub fn remaining(&self) -> Option<Duration> {
        self.deadline.map(|(at, _)| at.saturating_duration_since(Instant::now()))
    }

    /// Sleeps, but wakes as soon as the signal is raised.
    pub fn sleep(&self, duration: Duration) -> Result<(), Halt> {
        let duration = self.remaining().map_or(duration, |left| left.min(duration));
        let (reason, changed) = &*self.cancelled;
        changed.wait_while_for(&mut reason.lock(), |reason| reason.is_none(), duration);
        self.check()
    }
}
