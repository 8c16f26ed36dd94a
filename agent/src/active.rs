//! The work that is under way, so that a cancel or a switch can find it.

use std::collections::HashMap;
use std::time::Duration;

use lantern_base::stop::{Halt, Stop};
use lantern_host::dispatch::Dispatch;
use tokio::sync::watch;

use crate::gate::Gate;
use crate::policy::Policy;

/// A switch file that is rewritten in place is empty, and so off, for an instant. Work under way is
/// stopped only if its switch reads as closed this many times running.
const CONFIRMATIONS: u32 = 5;
const BETWEEN_CONFIRMATIONS: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Task {
    Run(Dispatch),
    /// By its ticket.
    Snapshot(String),
    /// Of a flag, by its holder.
    Hold(String),
    /// The same until its flag is back, which no switch prevents.
    PutBack(String),
    /// By its id. A change watches the master switch itself, since it knows when it can still stop.
    Change(String),
}

#[derive(Debug, Clone, Default)]
pub struct Handle {
    pub stop: Stop,
    pub job: Option<String>,
    pub writes: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Active(watch::Sender<HashMap<Task, Handle>>);

/// Takes the task off the list when dropped.
pub struct Listed(Active, Task);

impl Active {
    pub fn add(&self, task: Task, handle: Handle) -> Listed {
        self.0.send_modify(|tasks| drop(tasks.insert(task.clone(), handle)));
        Listed(self.clone(), task)
    }

    pub fn halt(&self, task: &Task, reason: &str) {
        self.0.borrow().get(task).inspect(|handle| handle.stop.cancel(reason));
    }

    /// Ends the work that has outlasted the drain.
    pub fn shut_down(&self) {
        self.0.borrow().values().for_each(|handle| handle.stop.raise_urgently(Halt::ShutDown));
    }

    /// Stops each run, snapshot and hold whose switches no longer let it through.
    pub fn enforce(&self, policy: &Policy) {
        let closed = |handle: &Handle| Gate::new(policy, handle.job.as_deref(), handle.writes.as_deref()).read().err();
        let mut tasks = self.0.borrow().clone();
        for _ in 0..CONFIRMATIONS {
            tasks
                .retain(|task, handle| !matches!(task, Task::Change(_) | Task::PutBack(_)) && closed(handle).is_some());
            if tasks.is_empty() {
                return;
            }
            std::thread::sleep(BETWEEN_CONFIRMATIONS);
        }
        for handle in tasks.values() {
            if let Some(closed) = closed(handle) {
                handle.stop.raise_urgently(Halt::Cancelled(closed.reason));
            }
        }
    }

    pub fn runs(&self) -> Vec<Dispatch> {
        self.0
            .borrow()
            .keys()
            .filter_map(|task| if let Task::Run(dispatch) = task { Some(dispatch.clone()) } else { None })
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub async fn until_busy(&self) {
        let _ = self.0.subscribe().wait_for(|tasks| !tasks.is_empty()).await;
    }

    pub async fn until_empty(&self) {
        let _ = self.0.subscribe().wait_for(HashMap::is_empty).await;
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.0.send_modify(|tasks| drop(tasks.remove(&self.1)));
    }
}
