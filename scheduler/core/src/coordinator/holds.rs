//! Letting go of the flags that an agent still holds for runs which are over.

use std::sync::Arc;

use lantern_proto::v1::HoldStep;
use lantern_proto::v1::hold_flag::Request;
use tonic::Status;

use super::{Coordinator, Session};
use crate::bench::hold;
use crate::ledger::Ledger;

impl Coordinator {
    /// After a crash or a takeover, this spares the flag the rest of its lease. It never returns.
    pub(super) async fn release_stray_holds(self: &Arc<Self>, session: &Arc<Session>) -> Status {
        let open = self.read(Ledger::open_changes).await.unwrap_or_default();
        // Read second, since a run is on the bench before any change of its own is in the ledger.
        let running = self.bench.dispatches();
        for found in open.into_iter().filter(|found| found.agent == session.agent) {
            if let Some(holder) = found.change.held_by
                && !running.iter().any(|dispatch| hold::is_holder_of(&holder, dispatch))
            {
                session.ask(hold::question(&holder, Request::Step(HoldStep::Release.into()))).await;
            }
        }
        std::future::pending().await
    }
}
