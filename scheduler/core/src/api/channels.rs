//! How each channel stands, and testing one.

use std::time::Duration;

use lantern_jobs::notice::{Block, Notice};
use lantern_proto::v1;
use tonic::Status;

use super::Api;
use crate::channels::Channel;
use crate::coordinator::Coordinator;
use crate::ledger::Ledger;

const TEST_TIMEOUT: Duration = Duration::from_secs(45);

impl Api {
    /// It goes through the outbox like any other, so it tests the whole path and keeps to the limits.
    pub async fn test_channel(&self, name: String) -> Result<(), Status> {
        self.notice_edits().await?;
        self.coordinator.settings().channel(&name).map_err(|cause| Status::not_found(cause.to_string()))?;
        let lines = vec![format!("Sent by {} to the channel {name}.", self.by)];
        let notice = Notice {
            kind: "test".into(),
            title: "A test message from lantern".into(),
            blocks: vec![Block { heading: None, lines }],
            ..Notice::default()
        };
        let channel = name.clone();
        let asked_at =
            self.coordinator.act(move |engine| engine.tell(&[channel], &notice).map(|()| engine.now())).await?;
        let deadline = tokio::time::Instant::now() + TEST_TIMEOUT;
        loop {
            let channel = name.clone();
            let (next, state) = self
                .coordinator
                .read(move |ledger| Ok((ledger.next_message(&channel)?, ledger.channel_state(&channel)?)))
                .await?;
            let given_up =
                next.is_some() && tokio::time::Instant::now() + state.rest_left(lantern_base::moment::now()) > deadline;
            // A short pause that the service asks for is no failure.
            let has_failed = !state.asked_to_wait && state.tried_at >= Some(asked_at);
            let error = if given_up || has_failed { state.error } else { None };
            match (next, error) {
                (None, None) => return Ok(()),
                (None, Some(error)) => return Err(Status::failed_precondition(error)),
                (Some(_), None) if !given_up => tokio::time::sleep(Duration::from_millis(50)).await,
                (Some(_), error) => {
                    let cause = error.unwrap_or_else(|| "earlier messages are still going out".into());
                    return Err(Status::failed_precondition(format!(
                        "the message is not sent yet, and stays in the outbox: {cause}"
                    )));
                }
            }
        }
    }
}

/// A channel that was taken out of `lantern.toml` still shows while it has messages.
pub(super) fn statuses(coordinator: &Coordinator, ledger: &mut Ledger) -> anyhow::Result<Vec<v1::ChannelStatus>> {
    let settings = coordinator.settings();
    let unsent = ledger.unsent()?;
    let names = settings.channels.keys().chain(unsent.keys().filter(|name| !settings.channels.contains_key(*name)));
    let status = names.map(|name| {
        let unusable = settings
            .channel(name)
            .map_or_else(|cause| Some(cause.to_string()), |channel| channel.missing_secret(&coordinator.home));
        let takes_orders = settings.channel(name).is_ok_and(Channel::takes_orders);
        let unread = coordinator.reading_faults.lock().get(name).filter(|_| takes_orders).cloned();
        let error = unusable.or(match (ledger.channel_state(name)?.error, unread) {
            (Some(unsent), Some(unread)) if unsent != unread => Some(format!("{unsent}; and for orders, {unread}")),
            (unsent, unread) => unsent.or(unread),
        });
        Ok(v1::ChannelStatus { name: name.clone(), unsent: unsent.get(name).copied().unwrap_or(0), error })
    });
    status.collect()
}
