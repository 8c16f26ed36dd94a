//! The latest result of a read that may be slow, so that a page can stop waiting and the next one still gains by it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, watch};

#[derive(Clone)]
pub struct Read<T> {
    pub value: T,
    pub took: Duration,
    pub ended: Instant,
}

pub struct Latest<T> {
    last: watch::Sender<Option<Read<T>>>,
    /// Held by the one read that is under way.
    under_way: Arc<Semaphore>,
}

impl<T> Default for Latest<T> {
    fn default() -> Self {
        Self { last: watch::Sender::new(None), under_way: Arc::new(Semaphore::new(1)) }
    }
}

impl<T: Clone + Send + Sync + 'static> Latest<T> {
    pub fn last(&self) -> Option<Read<T>> {
        self.last.borrow().clone()
    }

    /// Starts `read` unless one is under way, and says whether one ended within `patience`.
    pub async fn refresh(&self, patience: Duration, read: impl Future<Output = T> + Send + 'static) -> bool {
        let mut news = self.last.subscribe();
        if let Ok(permit) = self.under_way.clone().try_acquire_owned() {
            let last = self.last.clone();
            let began = Instant::now();
            tokio::spawn(async move {
                let value = read.await;
                drop(permit);
                last.send_replace(Some(Read { value, took: began.elapsed(), ended: Instant::now() }));
            });
        }
        tokio::time::timeout(patience, news.changed()).await.is_ok()
    }
}
