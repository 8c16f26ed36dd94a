//! Whose certificates are in force, known without asking the engine.

use tonic::Status;

use super::{Callers, Coordinator, NotServing};
use crate::ledger::Peer;

impl Coordinator {
    /// The holder of this key, or why it may not call.
    pub(crate) fn peer_in_force(&self, key: &str) -> Result<Peer, Status> {
        in_force(&self.callers.borrow(), key)
    }

    /// Whether a certificate of this name is in force.
    pub(crate) fn admits(&self, name: &str) -> bool {
        self.callers
            .borrow()
            .as_ref()
            .is_ok_and(|peers| peers.values().any(|peer| *peer.name == *name && !peer.revoked))
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.callers.borrow().is_ok()
    }

    pub(crate) async fn until_serving_is(&self, wanted: bool) {
        let _ = self.callers.subscribe().wait_for(|callers| callers.is_ok() == wanted).await;
    }

    /// For open streams: returns once the key is revoked, or this coordinator stops leading.
    pub(crate) async fn until_withdrawn(&self, key: &str) -> Status {
        let mut callers = self.callers.subscribe();
        loop {
            if let Err(withdrawn) = in_force(&callers.borrow_and_update(), key) {
                return withdrawn;
            }
            let _ = callers.changed().await;
        }
    }
}

fn in_force(callers: &Callers, key: &str) -> Result<Peer, Status> {
    let peers = callers.as_ref().map_err(NotServing::status)?;
    match peers.get(key) {
        Some(peer) if !peer.revoked => Ok(peer.clone()),
        Some(peer) => Err(Status::permission_denied(format!(
            "the certificate of {} was revoked; invite and join again",
            peer.name
        ))),
        None => {
            Err(Status::permission_denied("the coordinator has no record of this certificate; invite and join again"))
        }
    }
}
