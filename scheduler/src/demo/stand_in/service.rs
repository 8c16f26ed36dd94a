//! What the stand-in answers to each request. It is given the time, and has no socket.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Message, Received, StandIn, markup};

pub const WEBHOOK_PATH: &str = "/hooks/simulated-9fK2xQ7pLm";
pub const HEARTBEAT_PATH: &str = "/ping/simulated-4tR8wZ1nVc";
const MESSAGE_UNITS: usize = 4096;
const MESSAGE_ENTITIES: usize = 100;
/// Of each kind of record, the newest so many are kept.
const KEPT: usize = 10_000;

#[derive(Debug)]
pub struct Service {
    pub received: Received,
    pub down: bool,
    pub pace: Duration,
    pub chat_id: i64,
    /// Asked of the next request, whatever the time is then.
    pub next_wait: Option<Duration>,
    /// When a wait was asked for, and how long it is.
    waiting: Option<(Instant, Duration)>,
}

pub struct Refusal {
    pub code: u16,
    pub description: String,
    pub parameters: Value,
}

fn refusal(code: u16, description: impl Into<String>) -> Refusal {
    Refusal { code, description: description.into(), parameters: json!({}) }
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
        let pace = Duration::from_secs(1);
        let chat_id = StandIn::CHAT_ID;
        Self { received: Received::default(), down: false, pace, chat_id, next_wait: None, waiting: None }
    }

    /// `body` is set for a POST of well-formed JSON that says it is JSON.
    pub fn answer(&mut self, path: &str, body: Option<Value>, now: Instant) -> Result<Value, Refusal> {
        let answer = self.route(path, body, now);
        if let Err(refusal) = &answer {
            keep(&mut self.received.refusals, refusal.description.clone());
        }
        answer
    }

    fn route(&mut self, path: &str, body: Option<Value>, now: Instant) -> Result<Value, Refusal> {
        if self.down {
            return Err(refusal(502, "Bad Gateway"));
        }
        if path == HEARTBEAT_PATH {
            self.received.pings += 1;
            return Ok(true.into());
        }
        match path.strip_prefix("/bot").and_then(|rest| rest.split_once('/')) {
            Some((token, _)) if token != StandIn::TOKEN => return Err(refusal(401, "Unauthorized")),
            Some((_, "sendMessage")) => {}
            _ if path == WEBHOOK_PATH => {}
            _ => return Err(refusal(404, "Not Found")),
        }
        let body = body.ok_or_else(|| refusal(400, "Bad Request: the request is not a POST of JSON"))?;
        self.waiting = self.next_wait.take().map(|wait| (now, wait)).or(self.waiting);
        if let Some(left) = self.waiting.and_then(|(since, wait)| wait.checked_sub(now - since)) {
            return Err(too_many(left));
        }
        if path == WEBHOOK_PATH {
            keep(&mut self.received.posts, body);
            return Ok(true.into());
        }
        self.send_message(&body, now)
    }

    fn send_message(&mut self, body: &Value, now: Instant) -> Result<Value, Refusal> {
        let bad = |why: &str| refusal(400, format!("Bad Request: {why}"));
        match body["chat_id"].as_i64().or_else(|| body["chat_id"].as_str()?.parse().ok()) {
            Some(chat_id) if chat_id == self.chat_id => {}
            Some(StandIn::CHAT_ID) => {
                let parameters = json!({"migrate_to_chat_id": self.chat_id});
                return Err(Refusal { parameters, ..bad("group chat was upgraded to a supergroup chat") });
            }
            _ => return Err(bad("chat not found")),
        }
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
        let early_by = self.received.messages.last().map(|last| self.pace.saturating_sub(now - last.at));
        if let Some(early_by) = early_by.filter(|early_by| !early_by.is_zero()) {
            return Err(too_many(early_by));
        }
        let result =
            json!({"message_id": self.received.messages.len() + 1, "chat": {"id": self.chat_id}, "text": text});
        keep(&mut self.received.messages, Message { chat_id: self.chat_id, html: html.to_owned(), text, at: now });
        Ok(result)
    }
}
