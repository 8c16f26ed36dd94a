//! What the stand-in answers to each request. It is given the time, and has no socket.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::updates::{Poll, Updates};
use super::{Button, Message, Received, StandIn, markup};

pub const WEBHOOK_PATH: &str = "/hooks/simulated-9fK2xQ7pLm";
pub const HEARTBEAT_PATH: &str = "/ping/simulated-4tR8wZ1nVc";
const MESSAGE_UNITS: usize = 4096;
const MESSAGE_ENTITIES: usize = 100;
const BUTTON_DATA_BYTES: usize = 64;
const PRESS_ANSWER_CHARS: usize = 200;
/// Of each kind of record, the newest so many are kept.
const KEPT: usize = 10_000;

#[derive(Debug)]
pub struct Service {
    pub received: Received,
    pub down: bool,
    pub pace: Duration,
    pub chat_id: i64,
    /// Those in which someone has written to the bot.
    pub other_chats: BTreeSet<i64>,
    pub updates: Updates,
    /// The presses that the bot has yet to answer.
    pub open_presses: BTreeSet<String>,
    last_id: i64,
    /// Asked of the next request, whatever the time is then.
    pub next_wait: Option<Duration>,
    /// When a wait was asked for, and how long it is.
    waiting: Option<(Instant, Duration)>,
}

pub enum Answer {
    Now(Value),
    /// Ask `polled` until it has one.
    Held(Poll),
}

pub struct Refusal {
    pub code: u16,
    pub description: String,
    pub parameters: Value,
}

fn refusal(code: u16, description: impl Into<String>) -> Refusal {
    Refusal { code, description: description.into(), parameters: json!({}) }
}

fn bad(why: &str) -> Refusal {
    refusal(400, format!("Bad Request: {why}"))
}

fn too_many(wait: Duration) -> Refusal {
    let seconds = wait.as_secs_f64().ceil() as u64;
    Refusal {
        parameters: json!({"retry_after": seconds}),
        ..refusal(429, format!("Too Many Requests: retry after {seconds}"))
    }
}

fn keep<T>(records: &mut Vec<T>, record: T) {
    records.drain(..records.len().saturating_sub(KEPT - 1));
    records.push(record);
}

impl Service {
    pub fn new() -> Self {
        Self {
            received: Received::default(),
            down: false,
            pace: Duration::from_secs(1),
            chat_id: StandIn::CHAT_ID,
            other_chats: BTreeSet::new(),
            updates: Updates::default(),
            open_presses: BTreeSet::new(),
            last_id: 0,
            next_wait: None,
            waiting: None,
        }
    }

    /// For a message or a press.
    pub fn new_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    /// `body` is set for a POST of well-formed JSON that says it is JSON.
    pub fn answer(&mut self, path: &str, body: Option<Value>, now: Instant) -> Result<Answer, Refusal> {
        let answer = self.route(path, body, now);
        if let Err(refusal) = &answer {
            keep(&mut self.received.refusals, refusal.description.clone());
        }
        answer
    }

    pub fn polled(&self, poll: &Poll, now: Instant) -> Option<Result<Value, Refusal>> {
        if self.down {
            return Some(Err(refusal(502, "Bad Gateway")));
        }
        Some(self.updates.answer(poll, now)?.map_err(|conflict| refusal(409, conflict)))
    }

    fn route(&mut self, path: &str, body: Option<Value>, now: Instant) -> Result<Answer, Refusal> {
        if self.down {
            return Err(refusal(502, "Bad Gateway"));
        }
        if path == HEARTBEAT_PATH {
            self.received.pings += 1;
            return Ok(Answer::Now(true.into()));
        }
        let body = body.ok_or_else(|| bad("the request is not a POST of JSON"));
        let result = match path.strip_prefix("/bot").and_then(|rest| rest.split_once('/')) {
            Some((token, _)) if token != StandIn::TOKEN => Err(refusal(401, "Unauthorized")),
            Some((_, "getUpdates")) => {
                self.received.polls += 1;
                return Ok(Answer::Held(self.updates.begin(&body?, now)));
            }
            Some((_, "getMe")) => Ok(json!({ "id": 7_000_000_001_i64, "is_bot": true, "username": StandIn::BOT_NAME })),
            Some((_, "sendMessage")) => self.send_message(&body?, now),
            Some((_, "editMessageText")) => self.edit(&body?, true),
            Some((_, "editMessageReplyMarkup")) => self.edit(&body?, false),
            Some((_, "answerCallbackQuery")) => self.answer_press(&body?),
            _ if path == WEBHOOK_PATH => self.post(body?, now),
            _ => Err(refusal(404, "Not Found")),
        };
        result.map(Answer::Now)
    }

    fn check_wait(&mut self, now: Instant) -> Result<(), Refusal> {
        self.waiting = self.next_wait.take().map(|wait| (now, wait)).or(self.waiting);
        match self.waiting.and_then(|(since, wait)| wait.checked_sub(now - since)) {
            Some(left) => Err(too_many(left)),
            None => Ok(()),
        }
    }

    fn post(&mut self, body: Value, now: Instant) -> Result<Value, Refusal> {
        self.check_wait(now)?;
        keep(&mut self.received.posts, body);
        Ok(true.into())
    }

    fn chat_of(&self, body: &Value) -> Result<i64, Refusal> {
        match body["chat_id"].as_i64().or_else(|| body["chat_id"].as_str()?.parse().ok()) {
            Some(chat_id) if chat_id == self.chat_id || self.other_chats.contains(&chat_id) => Ok(chat_id),
            Some(StandIn::CHAT_ID) => {
                let parameters = json!({"migrate_to_chat_id": self.chat_id});
                Err(Refusal { parameters, ..bad("group chat was upgraded to a supergroup chat") })
            }
            _ => Err(bad("chat not found")),
        }
    }

    fn send_message(&mut self, body: &Value, now: Instant) -> Result<Value, Refusal> {
        self.check_wait(now)?;
        let chat_id = self.chat_of(body)?;
        let (html, text) = text_of(body)?;
        let buttons = buttons_of(body)?;
        let last = self.received.messages.iter().rfind(|message| message.chat_id == chat_id);
        let early_by = last.map(|last| self.pace.saturating_sub(now - last.at));
        if let Some(early_by) = early_by.filter(|early_by| !early_by.is_zero()) {
            return Err(too_many(early_by));
        }
        let id = self.new_id();
        let result = json!({"message_id": id, "chat": {"id": chat_id}, "text": text});
        keep(&mut self.received.messages, Message { id, chat_id, html, text, buttons, at: now });
        Ok(result)
    }

    /// Either kind of edit takes away the buttons that it does not repeat.
    fn edit(&mut self, body: &Value, has_text: bool) -> Result<Value, Refusal> {
        let chat_id = self.chat_of(body)?;
        let is_meant = |message: &&mut Message| message.chat_id == chat_id && body["message_id"] == message.id;
        let message = self.received.messages.iter_mut().find(is_meant);
        let message = message.ok_or_else(|| bad("message to edit not found"))?;
        let (html, text) = if has_text { text_of(body)? } else { (message.html.clone(), message.text.clone()) };
        let buttons = buttons_of(body)?;
        if html == message.html && buttons == message.buttons {
            return Err(bad("message is not modified"));
        }
        *message = Message { html, text, buttons, ..*message };
        Ok(json!({"message_id": message.id, "chat": {"id": chat_id}, "text": message.text}))
    }

    fn answer_press(&mut self, body: &Value) -> Result<Value, Refusal> {
        let text = body["text"].as_str().unwrap_or_default();
        if text.chars().count() > PRESS_ANSWER_CHARS {
            return Err(bad("MESSAGE_TOO_LONG"));
        }
        if !self.open_presses.remove(body["callback_query_id"].as_str().unwrap_or_default()) {
            return Err(bad("query is too old and response timeout expired or query ID is invalid"));
        }
        keep(&mut self.received.press_answers, text.to_owned());
        Ok(true.into())
    }
}

/// As it was sent, and as a reader sees it.
fn text_of(body: &Value) -> Result<(String, String), Refusal> {
    let html = body["text"].as_str().unwrap_or_default();
    let (text, entities) = match body["parse_mode"].as_str() {
        None => (html.to_owned(), 0),
        Some("HTML") => markup::parse(html).map_err(|why| bad(&format!("can't parse entities: {why}")))?,
        Some(_) => return Err(bad("unsupported parse_mode")),
    };
    if text.trim().is_empty() {
        return Err(bad("message text is empty"));
    }
    if text.encode_utf16().count() > MESSAGE_UNITS {
        return Err(bad("message is too long"));
    }
    // Telegram would drop the rest without a word, which no test could notice.
    if entities > MESSAGE_ENTITIES {
        return Err(bad("ENTITIES_TOO_LONG"));
    }
    Ok((html.to_owned(), text))
}

fn buttons_of(body: &Value) -> Result<Vec<Button>, Refusal> {
    let rows = body["reply_markup"]["inline_keyboard"].as_array().into_iter().flatten();
    let read = |button: &Value| match (button["text"].as_str(), button["callback_data"].as_str()) {
        (Some(label), Some(data)) if (1..=BUTTON_DATA_BYTES).contains(&data.len()) => {
            Ok(Button { label: label.to_owned(), data: data.to_owned() })
        }
        _ => Err(bad("BUTTON_DATA_INVALID")),
    };
    rows.filter_map(Value::as_array).flatten().map(read).collect()
}
