//! Things that only one write-back or undo may have at a time.

use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Debug, Clone)]
pub struct Claims<T>(Arc<Mutex<Vec<T>>>);

/// Given up when dropped.
pub struct Claim<T: PartialEq>(Claims<T>, T);

impl<T> Default for Claims<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone + PartialEq> Claims<T> {
    pub fn try_take(&self, wanted: &T) -> Option<Claim<T>> {
        let mut taken = self.0.lock();
        if taken.contains(wanted) {
            return None;
        }
        taken.push(wanted.clone());
        Some(Claim(self.clone(), wanted.clone()))
    }
}

impl<T: PartialEq> Drop for Claim<T> {
    fn drop(&mut self) {
        self.0.0.lock().retain(|taken| *taken != self.1);
    }
}
