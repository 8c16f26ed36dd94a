//! The way in by Telegram: which bots to read, whose orders count, and what must outlive a restart or a takeover.

use std::collections::BTreeMap;

use lantern_base::moment;
use lantern_base::names::JobName;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tonic::Status;

use super::{Api, Gate};
use crate::channels::Channel;
use crate::channels::bot::Bot;

/// A bot has one reader, however many channels share it.
#[derive(Clone, PartialEq)]
pub struct OrderBot {
    pub bot: Bot,
    /// Those that have `operators`, by name.
    pub channels: Vec<(String, Channel)>,
}

/// Who wrote or pressed, and where.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Speaker {
    pub user: i64,
    pub chat: i64,
    /// Of a public group, without the `@`.
    pub chat_name: Option<String>,
}

impl Speaker {
    /// A private chat has its user's number.
    pub fn is_in_private(&self) -> bool {
        self.chat == self.user
    }

    fn is_in(&self, channel: &Channel, moved_to: Option<i64>) -> bool {
        match (channel.chat().strip_prefix('@'), &self.chat_name) {
            (Some(wanted), Some(name)) => wanted.eq_ignore_ascii_case(name),
            _ => moved_to.or(channel.chat().parse().ok()) == Some(self.chat),
        }
    }
}

impl Gate {
    /// None unless this coordinator leads. It reads the tokens' files.
    pub fn order_bots(&self) -> Vec<OrderBot> {
        let mut bots: Vec<OrderBot> = Vec::new();
        if !self.coordinator.is_serving() {
            return bots;
        }
        for (name, channel) in self.coordinator.settings().channels.iter().filter(|(_, it)| it.takes_orders()) {
            let named = (name.clone(), channel.clone());
            match Bot::of(channel, &self.coordinator.home) {
                Err(cause) => self.report_reading(name, Some(format!("{cause:#}"))),
                Ok(bot) => match bots.iter_mut().find(|known| known.bot == bot) {
                    Some(known) => known.channels.push(named),
                    None => bots.push(OrderBot { bot, channels: vec![named] }),
                },
            }
        }
        bots
    }

    /// `fault` is why the channel's orders cannot be read, for `status`.
    pub fn report_reading(&self, channel: &str, fault: Option<String>) {
        let mut faults = self.coordinator.reading_faults.lock();
        let Some(fault) = fault else { return drop(faults.remove(channel)) };
        if faults.get(channel) != Some(&fault) {
            tracing::warn!(channel, "cannot read orders: {fault}");
        }
        faults.insert(channel.to_owned(), fault);
    }

    /// Two readers take turns, so the fault comes and goes. This stays in `status` for a day.
    pub async fn report_other_reader(&self, channel: &str) {
        let hour = moment::now().to_zoned_datetime(self.coordinator.settings().zone()).strftime("%Y-%m-%d %H:00 %Z");
        let warning = format!(
            "something else read the bot of the channel {channel} in the hour from {hour}, so an order may have been lost"
        );
        let _ = self.coordinator.warn(format!("reader {channel}"), warning).await;
    }

    /// For one of the channel's operators, in its chat or in private. Any other group may have strangers in it.
    pub async fn for_speaker(&self, channel: &str, speaker: &Speaker) -> Result<Option<Api>, Status> {
        let api = Api { coordinator: self.coordinator.clone(), by: String::new(), key: None };
        api.notice_edits().await?;
        let settings = self.coordinator.settings();
        let Ok(configured) = settings.channel(channel) else { return Ok(None) };
        let Some(by) = configured.operator(speaker.user) else { return Ok(None) };
        let name = channel.to_owned();
        let state = self.coordinator.read(move |ledger| ledger.channel_state(&name)).await?;
        let may_answer = speaker.is_in_private() || speaker.is_in(configured, state.moved_to(&configured.chat_key()));
        Ok(may_answer.then(|| Api { by: by.to_owned(), ..api }))
    }

    /// The outbox would find this out by itself, but only with its next message.
    pub async fn chat_moved(&self, bot: &OrderBot, from: i64, to: i64) -> Result<(), Status> {
        for (name, channel) in bot.channels.iter().filter(|(_, channel)| channel.chat().parse() == Ok(from)) {
            let name = name.clone();
            let moved = (channel.chat_key(), to);
            self.coordinator.act(move |engine| engine.records().chat_moved(&name, moved)).await?;
        }
        Ok(())
    }

    /// Edits what the face keeps for a channel, and answers once that is committed, which only the leader can do.
    /// It is no part of the record, so one that cannot be read starts afresh.
    pub async fn keep_for_chat<Kept: Default + Serialize + DeserializeOwned, T: Send + 'static>(
        &self,
        channel: &str,
        edit: impl FnOnce(&mut Kept) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let channel = channel.to_owned();
        let editing = self.coordinator.act(move |engine| {
            let mut kept = serde_json::from_value(engine.records().conversations(&channel)?).unwrap_or_default();
            let answer = edit(&mut kept);
            engine.records().set_conversations(&channel, &kept)?;
            Ok(answer)
        });
        editing.await
    }
}

impl Api {
    /// The job that a message of the outbox was about, with the parameters that its run was given.
    pub async fn subject_of_message(&self, number: i64) -> Result<(JobName, BTreeMap<String, String>), Status> {
        let run = self.coordinator.read(move |ledger| ledger.run_of_message(number)).await?;
        let run = run.ok_or_else(|| Status::not_found("the record has no run for this message"))?;
        let run = self.stored_run(&run).await?;
        Ok((run.job, run.detail.params))
    }
}
