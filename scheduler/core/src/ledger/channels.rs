//! How each channel stands. It must outlive a restart, so that the service's limits are still kept.

use std::time::Duration;

use jiff::Timestamp;
use lantern_base::moment::ms_between;
use lantern_base::names::RunId;
use lantern_base::span::Span;
use serde::{Deserialize, Serialize};

use super::Ledger;

const CHANNEL_NOTE: &str = "channel ";
const CONVERSATIONS_NOTE: &str = "conversations ";
const LONGEST_REST: Span = Span::days(7);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ChannelState {
    /// A silence: when it began, and its length in milliseconds.
    rest: Option<(Timestamp, i64)>,
    /// The chat in `lantern.toml`, and the number that it moved to.
    pub moved: Option<(String, i64)>,
    /// A message that is going out in parts, and how many have gone.
    pub parts_sent: Option<(i64, usize)>,
    pub error: Option<String>,
    /// `error` only says that the service asked for a pause.
    pub asked_to_wait: bool,
    /// When `error` was last set or cleared.
    pub tried_at: Option<Timestamp>,
    /// The run whose message met `error`, in which the service may have quoted it.
    pub error_run: Option<RunId>,
}

impl ChannelState {
    pub fn moved_to(&self, chat_key: &str) -> Option<i64> {
        self.moved.as_ref().filter(|(from, _)| from == chat_key).map(|(_, to)| *to)
    }

    pub fn rest_left(&self, now: Timestamp) -> Duration {
        let left_ms = self.rest.map_or(0, |(began, ms)| ms - ms_between(began, now).max(0));
        Duration::from_millis(left_ms.max(0).unsigned_abs())
    }

    pub fn rest_for(&mut self, rest: Duration, now: Timestamp) {
        self.rest = Some((now, rest.min(LONGEST_REST.duration()).as_millis() as i64));
    }
}

impl Ledger {
    pub fn channel_state(&mut self, channel: &str) -> anyhow::Result<ChannelState> {
        Ok(self.note(&format!("{CHANNEL_NOTE}{channel}"))?.unwrap_or_default())
    }

    pub fn set_channel_state(&mut self, channel: &str, state: &ChannelState) -> anyhow::Result<()> {
        self.set_note(&format!("{CHANNEL_NOTE}{channel}"), state)
    }

    /// What is kept of a channel's orders by Telegram, or null.
    pub fn conversations(&mut self, channel: &str) -> anyhow::Result<serde_json::Value> {
        Ok(self.note(&format!("{CONVERSATIONS_NOTE}{channel}"))?.unwrap_or_default())
    }

    pub fn set_conversations(&mut self, channel: &str, kept: &impl Serialize) -> anyhow::Result<()> {
        self.set_note(&format!("{CONVERSATIONS_NOTE}{channel}"), kept)
    }

    /// Clears the errors that may quote a message of this run. `withdrawn_from` had some waiting.
    pub fn purge_channel_errors(&mut self, run: &RunId, withdrawn_from: &[String]) -> anyhow::Result<()> {
        for (channel, mut state) in self.notes::<ChannelState>(CHANNEL_NOTE)? {
            let may_quote = match &state.error_run {
                Some(other) => other == run,
                None => withdrawn_from.contains(&channel),
            };
            if may_quote && state.error.is_some() && !state.asked_to_wait {
                state.error = Some("a message failed, and the service's answer was purged with its run".into());
                self.set_channel_state(&channel, &state)?;
            }
        }
        Ok(())
    }
}
