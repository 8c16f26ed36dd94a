//! What people do in the simulated Telegram: they write to the bot, and press its buttons.

use serde_json::{Value, json};

use super::{Message, StandIn};

impl StandIn {
    /// A chat with a negative number is a group.
    pub fn write(&self, user: i64, chat: i64, text: &str) {
        self.write_as("message", user, chat, text, &json!({}));
    }

    /// `kind` is the kind of update. The fields of `more` are added to the message's, or replace them.
    pub fn write_as(&self, kind: &str, user: i64, chat: i64, text: &str, more: &Value) {
        let mut service = self.shared.service.lock();
        let mut message = json!({
            "message_id": service.new_id(),
            "from": person(user),
            "chat": chat_of(chat),
            "date": jiff::Timestamp::now().as_second(),
            "text": text,
        });
        for (field, value) in more.as_object().into_iter().flatten() {
            message[field] = value.clone();
        }
        service.other_chats.insert(chat);
        service.updates.push(kind, message);
    }

    /// The button need not be there still, since a phone may show a message as it was.
    pub fn press(&self, user: i64, message: &Message, button: usize) {
        let mut service = self.shared.service.lock();
        let id = service.new_id().to_string();
        let query = json!({
            "id": id,
            "from": person(user),
            "message": { "message_id": message.id, "chat": chat_of(message.chat_id), "date": 1, "text": message.text },
            "chat_instance": message.chat_id.to_string(),
            "data": message.buttons[button].data,
        });
        service.open_presses.insert(id);
        service.updates.push("callback_query", query);
    }
}

fn person(id: i64) -> Value {
    json!({ "id": id, "is_bot": false, "first_name": "Simulated" })
}

fn chat_of(id: i64) -> Value {
    json!({ "id": id, "type": if id < 0 { "supergroup" } else { "private" } })
}
