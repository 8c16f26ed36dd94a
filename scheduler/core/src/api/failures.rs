//! Failed runs and changes stay before the operator until they are marked as seen.

use lantern_proto::v1;
use tonic::Status;

use super::Api;
use crate::ledger::{AgentChange, Ledger};

impl Api {
    /// Newest first.
    pub async fn unseen_changes(&self) -> Result<Vec<AgentChange>, Status> {
        self.coordinator.read(Ledger::unseen_changes).await
    }

    pub async fn mark_seen(&self, request: v1::SeenRequest) -> Result<(), Status> {
        let by = self.requester(None)?;
        self.coordinator.act(move |engine| engine.mark_seen(&request.subject, request.failures, &by)).await
    }
}
