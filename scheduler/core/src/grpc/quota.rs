//! How many of something each caller may hold at once.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Keys come from certificates that the authority signed, so there are never many.
pub struct Quota {
    each: usize,
    callers: Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl Quota {
    pub fn of(each: usize) -> Arc<Self> {
        Arc::new(Self { each, callers: Mutex::default() })
    }

    pub fn take(&self, key: &str) -> Option<OwnedSemaphorePermit> {
        let mut callers = self.callers.lock();
        let left = callers.entry(key.to_owned()).or_insert_with(|| Arc::new(Semaphore::new(self.each)));
        left.clone().try_acquire_owned().ok()
    }
}
