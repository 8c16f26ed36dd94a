//! Keeping callers away from a leader that has been replaced and does not know it yet. The ledger
//! fences its writes, but its sockets would go on answering.

use std::sync::Arc;

use tonic::Status;

use super::Coordinator;
use crate::ledger::LEASE;

impl Coordinator {
    /// Asks the database, since a clock may have stood still along with the machine.
    pub(crate) async fn prove_lead(&self) -> Result<(), Status> {
        if self.name.is_none() {
            return Ok(());
        }
        self.act(|engine| engine.ledger().begin()).await
    }
}

/// An engine that hangs, as on a failing disk, loses the lease. The heartbeats come from other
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
