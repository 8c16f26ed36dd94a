//! How things stand, and each agent's flags and switches. An old reading is kept, but never passes for a current one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;
use jiff::Timestamp;
use lantern_proto::v1;
use parking_lot::Mutex;
use tonic::Status;

use super::latest::Latest;
use super::widgets::time;
use crate::api::Api;

/// The full status hashes the readouts' frozen files, which may be large.
const STATUS_PATIENCE: Duration = Duration::from_millis(100);
/// After a slow one, the next waits this many times as long as it took.
const STATUS_REST: u32 = 10;
/// Flags that were read this recently stand in for those that a slow link has yet to bring.
const FLAGS_FRESH: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Readings {
    status: Latest<Result<Arc<v1::Status>, Status>>,
    agents: Mutex<HashMap<String, Arc<Remembered>>>,
}

#[derive(Default)]
struct Remembered {
    reading: Latest<Result<(), Status>>,
    flags: Mutex<Vec<v1::Flag>>,
    online: Mutex<Option<v1::AgentStatus>>,
}

pub struct Agent {
    pub status: v1::AgentStatus,
    /// As it was when a page last saw it online, which is now if it is.
    pub last_online: Option<v1::AgentStatus>,
    pub flags: Vec<v1::Flag>,
    /// Why `flags` are only the last that were read.
    pub flags_unknown: Option<String>,
}

impl Agent {
    pub fn switches(&self) -> &[v1::Switch] {
        self.last_online.as_ref().map_or(&[], |status| &status.switches)
    }

    pub fn switches_read_at(&self) -> Option<Timestamp> {
        time(&self.last_online.as_ref()?.seen_at)
    }
}

impl Readings {
    /// Agents and jobs are always as they are now. Warnings that are slow to find may be from a moment ago.
    pub async fn status(&self, api: &Api) -> Result<Arc<v1::Status>, Status> {
        let rests = (self.status.last())
            .is_some_and(|last| last.took > STATUS_PATIENCE && last.ended.elapsed() < last.took * STATUS_REST);
        let asking = api.clone();
        let read = async move { asking.status().await.map(Arc::new) };
        let is_new = !rests && self.status.refresh(STATUS_PATIENCE, read).await;
        let earlier = match self.status.last() {
            Some(last) if is_new => return last.value,
            last => last.and_then(|last| last.value.ok()),
        };
        let mut status = api.quick_status().await?;
        let mut warnings: IndexSet<String> = status.warnings.drain(..).collect();
        if let Some(earlier) = earlier {
            warnings.extend(earlier.warnings.iter().cloned());
            status.channels = earlier.channels.clone();
        }
        status.warnings.extend(warnings);
        Ok(Arc::new(status))
    }

    /// Asks all the online agents for their flags at once, and waits no longer than `patience`.
    pub async fn agents(&self, api: &Api, agents: &[v1::AgentStatus], patience: Duration) -> Vec<Agent> {
        let mut reads = tokio::task::JoinSet::new();
        for status in agents {
            let remembered = self.agents.lock().entry(status.name.clone()).or_default().clone();
            reads.spawn(remembered.read(api.clone(), status.clone(), patience));
        }
        let mut agents = reads.join_all().await;
        agents.sort_by(|a, b| (a.status.online, &a.status.name).cmp(&(b.status.online, &b.status.name)));
        agents
    }
}

impl Remembered {
    async fn read(self: Arc<Self>, api: Api, status: v1::AgentStatus, patience: Duration) -> Agent {
        let flags_unknown = if status.online {
            *self.online.lock() = Some(status.clone());
            let this = self.clone();
            let name = status.name.clone();
            let read = async move { api.read_flags(&name).await.map(|flags| *this.flags.lock() = flags) };
            self.reading.refresh(patience, read).await;
            match self.reading.last().filter(|last| last.ended.elapsed() < FLAGS_FRESH) {
                Some(last) => last.value.err().map(|fault| fault.message().to_owned()),
                None => Some(format!("{} has not answered yet", status.name)),
            }
        } else {
            Some(format!("{} is offline", status.name))
        };
        Agent { status, last_online: self.online.lock().clone(), flags: self.flags.lock().clone(), flags_unknown }
    }
}
