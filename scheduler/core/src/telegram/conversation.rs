//! Answering one operator in one chat. Replies do not wait behind the outbox, which may be for another chat.

use std::time::Duration;

use lantern_base::retry::Pauses;
use lantern_jobs::notice::{Block, Notice};
use serde_json::{Value, json};
use tokio::time::Instant;
use tonic::Status;

use super::memory::Memory;
use crate::api::{Api, Gate, Speaker};
use crate::channels::bot::{Bot, Button, CallError, message_body};
use crate::channels::split;

/// The next order waits for a reply, so one that cannot go is given up soon.
const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(86_400);

#[derive(Clone)]
pub struct Conversation {
    pub api: Api,
    pub speaker: Speaker,
    /// What replies refer to. That also keeps them in its topic, where a group has topics.
    pub message: i64,
    pub gate: Gate,
    pub channel: String,
    pub bot: Bot,
    pub client: reqwest::Client,
}

pub fn notice(title: impl Into<String>, lines: Vec<String>) -> Notice {
    Notice { title: title.into(), blocks: vec![Block { heading: None, lines }], ..Notice::default() }
}

pub fn refusal(cause: impl ToString) -> Notice {
    notice("Nothing was done", vec![cause.to_string()])
}

impl Conversation {
    pub async fn remember<T: Send + 'static>(
        &self,
        edit: impl FnOnce(&mut Memory) -> T + Send + 'static,
    ) -> Result<T, Status> {
        self.gate.keep_for_chat(&self.channel, edit).await
    }

    /// Gives the id of its last message, which has the buttons, unless it could not be sent.
    pub async fn say(&self, notice: &Notice, buttons: &[Button]) -> Option<i64> {
        let sent = self.send(notice, buttons, PATIENCE).await;
        sent.inspect_err(|cause| self.log_unsent(cause)).ok().flatten()
    }

    /// One try. False, after a suitable pause, if another may do better.
    pub async fn try_to_say(&mut self, notice: &Notice, pauses: &mut Pauses) -> bool {
        let Err(cause) = self.send(notice, &[], Duration::ZERO).await else { return true };
        let Some(pause) = pause_after(&cause, pauses) else {
            self.log_unsent(&cause);
            return true;
        };
        if let CallError::Moved { chat_id } = cause {
            self.speaker.chat = chat_id;
        }
        tokio::time::sleep(pause).await;
        false
    }

    /// For a notice that fits one message.
    pub async fn rewrite(&self, message: i64, notice: &Notice) {
        let Some(html) = split::messages(notice).into_iter().next() else { return };
        let mut body = message_body(&self.speaker.chat.into(), &html, &[]);
        body["message_id"] = message.into();
        let _ = self.call("editMessageText", body, PATIENCE).await;
    }

    /// Only for show, since a spent button does nothing.
    pub async fn remove_buttons(&self) {
        let none = json!({ "inline_keyboard": [] });
        let body = json!({ "chat_id": self.speaker.chat, "message_id": self.message, "reply_markup": none });
        let _ = self.call("editMessageReplyMarkup", body, Duration::ZERO).await;
    }

    /// Stops the button's spinner. Telegram refuses this for a press that has waited.
    pub async fn acknowledge(&self, press: &str, text: &str) {
        let body = json!({ "callback_query_id": press, "text": text });
        let _ = self.call("answerCallbackQuery", body, Duration::ZERO).await;
    }

    pub async fn bot_name(&self) -> Option<String> {
        let me = self.call("getMe", json!({}), PATIENCE).await.ok()?;
        me["username"].as_str().map(String::from)
    }

    async fn send(&self, notice: &Notice, buttons: &[Button], patience: Duration) -> Result<Option<i64>, CallError> {
        let messages = split::messages(notice);
        let mut last = None;
        for (index, html) in messages.iter().enumerate() {
            let buttons = if index + 1 == messages.len() { buttons } else { &[] };
            let mut body = message_body(&self.speaker.chat.into(), html, buttons);
            body["reply_parameters"] = json!({ "message_id": self.message, "allow_sending_without_reply": true });
            last = self.call("sendMessage", body, patience).await?["message_id"].as_i64();
        }
        Ok(last)
    }

    fn log_unsent(&self, cause: &CallError) {
        tracing::warn!(channel = self.channel, "a reply was not sent: {cause}");
    }

    async fn call(&self, method: &str, body: Value, patience: Duration) -> Result<Value, CallError> {
        let began = Instant::now();
        let mut pauses = retry_pauses();
        loop {
            let error = match self.bot.call(&self.client, method, &body).await {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            match pause_after(&error, &mut pauses) {
                Some(pause) if began.elapsed() + pause <= patience => tokio::time::sleep(pause).await,
                _ => return Err(error),
            }
        }
    }
}

pub fn retry_pauses() -> Pauses {
    Pauses::doubling(Duration::from_secs(1), Duration::from_secs(20))
}

/// `None` if waiting cannot help.
pub fn pause_after(error: &CallError, pauses: &mut Pauses) -> Option<Duration> {
    match error {
        CallError::Wait { seconds } => Some(Duration::from_secs(*seconds).min(LONGEST_PAUSE)),
        CallError::Failed(_) | CallError::Conflict(_) | CallError::Moved { .. } => Some(pauses.pause()),
        CallError::Text(_) | CallError::Refused(_) => None,
    }
}
