//! Waiting out a full or failing disk, for the steps that a change cannot end without.

use std::time::{Duration, Instant};

use lantern_base::retry::Pauses;
use rustix::io::Errno;

/// Time for the operator, who sees the change stand still, to free some space.
const PATIENCE: Duration = Duration::from_secs(3600);

/// `step` must be safe to repeat.
pub fn outlasting_the_disk<T>(mut step: impl FnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let began = Instant::now();
    let mut pauses = Pauses::doubling(Duration::from_millis(50), Duration::from_secs(5));
    loop {
        match step() {
            Err(cause) if is_of_the_disk(&cause) && began.elapsed() < PATIENCE => {
                tracing::warn!("{cause:#}; trying again");
                std::thread::sleep(pauses.pause());
            }
            done => return done,
        }
    }
}

fn is_of_the_disk(cause: &anyhow::Error) -> bool {
    let root = cause.root_cause();
    let errno = root.downcast_ref().copied().or_else(|| Errno::from_io_error(root.downcast_ref()?));
    matches!(errno, Some(Errno::NOSPC | Errno::DQUOT | Errno::IO))
}
