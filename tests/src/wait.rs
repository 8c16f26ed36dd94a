//! Waiting for a condition, instead of sleeping.

use std::time::{Duration, Instant};

/// Only a failing test waits this long, so it can be generous enough for a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(90);
/// Many conditions start a process, so the pauses between tries grow to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for_some(what, || condition().then_some(()));
}

/// Waits until `find` gives a value, and returns it.
#[track_caller]
pub fn wait_for_some<T>(what: &str, find: impl FnMut() -> Option<T>) -> T {
    wait_up_to(PATIENCE, what, find)
}

#[track_caller]
pub fn wait_up_to<T>(limit: Duration, what: &str, find: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(limit, LONGEST_PAUSE, find) else { panic!("gave up after {limit:?} of waiting for {what}") };
    found
}

pub(crate) fn poll<T>(limit: Duration, longest_pause: Duration, mut find: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        // Read before the try, so that a stall of this thread still gets one more.
        let waited = began.elapsed();
        let found = find();
        if found.is_some() || waited > limit {
            return found;
        }
        std::thread::sleep((waited / 4).clamp(Duration::from_millis(1), longest_pause));
    }
}
