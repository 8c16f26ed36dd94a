//! The little that lantern reads of Telegram's updates.

use jiff::Timestamp;
use serde_json::Value;

use crate::api::Speaker;

/// The kinds that are asked for. Edits are among them only so that they can be answered.
pub const KINDS: [&str; 3] = ["message", "edited_message", "callback_query"];

#[derive(Debug)]
pub struct Update {
    pub speaker: Speaker,
    /// The one that was written, or whose button was pressed.
    pub message: i64,
    pub deed: Deed,
}

#[derive(Debug)]
pub enum Deed {
    Wrote(Writing),
    Pressed(Press),
}

#[derive(Debug)]
pub struct Writing {
    pub text: String,
    pub at: Timestamp,
    pub is_edited: bool,
    /// Forwarded, or composed by an inline bot.
    pub is_second_hand: bool,
}

#[derive(Debug)]
pub struct Press {
    /// What `answerCallbackQuery` takes.
    pub id: String,
    pub data: String,
}

/// The old and the new number of a group that has become a supergroup.
pub fn moved_chat(update: &Value) -> Option<(i64, i64)> {
    let message = &update["message"];
    message["chat"]["id"].as_i64().zip(message["migrate_to_chat_id"].as_i64())
}

impl Update {
    /// `None` for anything but a person's text or press.
    pub fn read(update: &Value) -> Option<Self> {
        if let Some(query) = update.get("callback_query") {
            let press = Press { id: query["id"].as_str()?.to_owned(), data: query["data"].as_str()?.to_owned() };
            return Self::new(&query["from"], &query["message"], Deed::Pressed(press));
        }
        let message = update.get("message").or(update.get("edited_message"))?;
        // Sent in the name of a group or a channel, with a `from` that is only a placeholder.
        if !message["sender_chat"].is_null() {
            return None;
        }
        let writing = Writing {
            text: message["text"].as_str()?.to_owned(),
            at: Timestamp::from_second(message["date"].as_i64()?).ok()?,
            is_edited: update.get("message").is_none(),
            is_second_hand: ["forward_origin", "forward_date", "via_bot"].iter().any(|key| !message[key].is_null()),
        };
        Self::new(&message["from"], message, Deed::Wrote(writing))
    }

    fn new(from: &Value, message: &Value, deed: Deed) -> Option<Self> {
        let speaker = Speaker {
            user: from["id"].as_i64()?,
            chat: message["chat"]["id"].as_i64()?,
            chat_name: message["chat"]["username"].as_str().map(String::from),
        };
        Some(Self { speaker, message: message["message_id"].as_i64()?, deed })
    }
}
