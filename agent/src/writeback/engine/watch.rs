//! What can end a write-back early: its stop signal and its off switches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lantern_base::stop::{Halt, Stop};
use parking_lot::Mutex;

const BETWEEN_READINGS: Duration = Duration::from_millis(100);

type Switches = dyn Fn() -> Result<(), String> + Send + Sync;

#[derive(Clone)]
pub struct Watch {
    stop: Stop,
    switches: Arc<Switches>,
    /// When the switches were last read, and what they said. A refusal stays, even if the switch is turned back.
    last: Arc<Mutex<(Instant, Result<(), String>)>>,
}

impl Watch {
    /// `switches` reads them afresh, and gives the reason if one forbids the work.
    pub fn new(stop: &Stop, switches: impl Fn() -> Result<(), String> + Send + Sync + 'static) -> Self {
        Self { stop: stop.clone(), switches: Arc::new(switches), last: Arc::new(Mutex::new((Instant::now(), Ok(())))) }
    }

    /// Reads the switches now.
    pub fn check(&self) -> Result<(), Halt> {
        self.check_within(Duration::ZERO)
    }

    /// Cheap enough to call in a loop.
    pub fn poll(&self) -> Result<(), Halt> {
        self.check_within(BETWEEN_READINGS)
    }

    fn check_within(&self, age: Duration) -> Result<(), Halt> {
        self.stop.check()?;
        let mut last = self.last.lock();
        if last.1.is_ok() && last.0.elapsed() >= age {
            *last = (Instant::now(), (self.switches)());
        }
        last.1.clone().map_err(Halt::Cancelled)
    }

    /// The switches are read last, since what follows may be the commit.
    pub fn sleep(&self, duration: Duration) -> Result<(), Halt> {
        let end = Instant::now() + duration;
        while Instant::now() < end {
            self.stop.sleep(end.saturating_duration_since(Instant::now()).min(BETWEEN_READINGS))?;
            self.check()?;
        }
        Ok(())
    }

    /// SQLite only says "interrupted" or "locked" when it was told to give up. This says why it was.
    pub(super) fn explain(&self, error: anyhow::Error, store: &str) -> anyhow::Error {
        let cause = error.root_cause().to_string();
        match self.check_within(Duration::MAX) {
            Err(halt) if cause.contains("is locked") => {
                anyhow::Error::new(halt).context(format!("the store {store} stayed busy, so nothing was written"))
            }
            Err(halt) if cause.contains("interrupted") => halt.into(),
            _ => error,
        }
    }
}
