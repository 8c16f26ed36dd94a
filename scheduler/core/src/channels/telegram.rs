//! One message of the outbox, sent to a Telegram chat.

use std::path::Path;

use anyhow::bail;
use lantern_jobs::notice::Notice;
use serde_json::{Value, json};

use super::bot::{Bot, Button, CallError, message_body};
use super::{Channel, Delivery, Sending, Shortcut, split};

/// Stands between a payload's HTML, which has no such character, and its buttons.
const BEFORE_BUTTONS: char = '\u{1e}';

/// The buttons go under the last message.
pub fn payloads(notice: &Notice, shortcuts: &[Shortcut]) -> Vec<String> {
    let mut payloads = split::messages(notice);
    if !shortcuts.is_empty()
        && let Some(last) = payloads.last_mut()
    {
        *last += &format!("{BEFORE_BUTTONS}{}", json!(shortcuts));
    }
    payloads
}

pub async fn deliver(
    channel: &Channel,
    client: &reqwest::Client,
    home: &Path,
    sending: Sending<'_>,
) -> anyhow::Result<Delivery> {
    let bot = Bot::of(channel, home)?;
    let (html, shortcuts) = sending.payload.split_once(BEFORE_BUTTONS).unwrap_or((sending.payload, "[]"));
    let shortcuts: Vec<Shortcut> = serde_json::from_str(shortcuts).unwrap_or_default();
    let buttons: Vec<Button> = shortcuts.iter().filter_map(|shortcut| shortcut.button(sending.number)).collect();
    let chat = sending.moved_to.or(channel.chat().parse().ok());
    let chat = chat.map_or_else(|| Value::from(channel.chat()), Value::from);
    match bot.call(client, "sendMessage", &message_body(&chat, html, &buttons)).await {
        Ok(_) => Ok(Delivery::Sent),
        Err(CallError::Moved { chat_id }) => Ok(Delivery::Moved { chat_id }),
        Err(CallError::Wait { seconds }) => Ok(Delivery::Wait { seconds }),
        Err(refusal @ CallError::Text(_)) => Ok(Delivery::Rejected { cause: refusal.to_string() }),
        Err(CallError::Refused(said)) => bail!(
            "the bot cannot write to chat {} ({said}); check `chat_id`, and that the bot was started in that chat",
            bot.quote(&chat.to_string())
        ),
        Err(failure) => Err(failure.into()),
    }
}
