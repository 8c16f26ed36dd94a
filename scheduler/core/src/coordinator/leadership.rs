//! Keeping callers away from a leader that has been replaced and does not know it yet. The ledger
//! fences its writes, but its sockets would go on answering.

use std::sync::Arc;

use tonic::Status;

use super::Coordinator;
use crate::ledger::LEASE;

/// Why this coordinator turns every caller away.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NotServing {
    #[error("it is starting")]
    Starting,
    /// An older agent knows a standby by the first four of these words.
    #[error("it is a standby, and {leader} leads")]
    Standby { leader: String },
    #[error("{0}")]
    Fault(String),
}

impl NotServing {
    pub fn status(&self) -> Status {
        let mut status = Status::unavailable(format!("the coordinator is not serving: {self}"));
        if matches!(self, Self::Standby { .. }) {
            lantern_proto::dial::mark_as_from_standby(&mut status);
        }
        status
    }
}

impl Coordinator {
    /// Asks the database, since a clock may have stood still along with the machine.
    pub(crate) async fn prove_lead(&self) -> Result<(), Status> {
        if self.name.is_none() {
            return Ok(());
        }
        self.act(|engine| engine.records().prove_lead()).await
    }
}

/// An engine that hangs loses the lease. The heartbeats come from other
/// threads, and would keep the agents from ever looking for the new leader.
pub async fn watch_engine(coordinator: Arc<Coordinator>) -> anyhow::Result<()> {
    if coordinator.name.is_none() {
        return std::future::pending().await;
    }
    loop {
        tokio::time::sleep(LEASE / 8).await;
        if tokio::time::timeout(LEASE, coordinator.act(|_| Ok(()))).await.is_err() {
            coordinator.links.close_all("the coordinator has stalled for longer than its lease");
        }
    }
}
