//! Waiting for the application's locks without shutting the application out.
//!
//! In a store that is not in WAL mode, a commit waits for the readers that came before it, and meanwhile SQLite turns
//! all new ones away. Only a rollback lets them in again. So a transaction that has waited a moment is rolled back, and
//! is done again once the old readers have gone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lantern_base::stop::Halt;
use parking_lot::Mutex;

use super::watch::Watch;

/// The longest wait for one lock while another is held.
pub const WHILE_WRITING: Duration = Duration::from_millis(320);
/// Mostly short, since the application is shut out for that long. Readers that overlap need a longer one to drain.
pub const PROBES_MS: [u64; 6] = [5, 5, 20, 5, 80, 320];
/// SQLite's own busy handler sleeps up to 100 ms, so a waiting application gets several tries in this time.
pub const BETWEEN_PROBES: Duration = Duration::from_millis(350);

/// How long a connection's busy handler waits.
#[derive(Clone, Default)]
pub struct Patience(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    limit: Option<Duration>,
    waiting_since: Option<Instant>,
    ran_out: bool,
}

impl Patience {
    /// With no limit, only the watch ends a wait.
    pub fn limit(&self, limit: Option<Duration>) {
        self.0.lock().limit = limit;
    }

    pub fn has_run_out(&self) -> bool {
        self.0.lock().ran_out
    }

    pub fn busy_handler(&self, watch: &Watch) -> impl Fn(i32) -> bool + Send + 'static {
        let patience = self.clone();
        let watch = watch.clone();
        move |tries| patience.wait(tries, &watch) == Ok(true)
    }

    /// Interrupts a statement whose page cache was refused a lock, since it would go on and keep readers out.
    pub fn progress_handler(&self, watch: &Watch) -> impl Fn() -> bool + Send + 'static {
        let patience = self.clone();
        let watch = watch.clone();
        move || patience.has_run_out() || watch.poll().is_err()
    }

    /// Sleeps a little, and says whether to try the lock again.
    fn wait(&self, tries: i32, watch: &Watch) -> Result<bool, Halt> {
        let mut state = self.0.lock();
        if tries == 0 {
            state.waiting_since = Some(Instant::now());
        }
        if state.limit.zip(state.waiting_since).is_some_and(|(limit, since)| since.elapsed() > limit) {
            state.ran_out = true;
            return Ok(false);
        }
        drop(state);
        watch.sleep(Duration::from_millis(tries.clamp(1, 10).unsigned_abs().into()))?;
        Ok(true)
    }
}
