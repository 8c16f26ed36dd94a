//! The updates that wait for the bot, and the rules of `getUpdates`.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

const MOST_AT_ONCE: usize = 100;

#[derive(Debug, Default)]
pub struct Updates {
    pub last_id: i64,
    /// While the bot has a webhook, it cannot be polled.
    pub has_webhook: bool,
    waiting: Vec<Value>,
    confirmed: Vec<Value>,
    /// Kept from one call to the next. Empty allows every kind.
    allowed: Vec<String>,
    latest_poll: u64,
}

/// A call that is being held open.
#[derive(Debug)]
pub struct Poll {
    number: u64,
    limit: usize,
    until: Instant,
}

impl Updates {
    pub fn push(&mut self, kind: &str, content: Value) {
        if self.allowed.is_empty() || self.allowed.iter().any(|allowed| allowed == kind) {
            self.last_id += 1;
            self.waiting.push(json!({ "update_id": self.last_id, kind: content }));
        }
    }

    pub fn unconfirmed(&self) -> usize {
        self.waiting.len()
    }

    pub fn unconfirm(&mut self) {
        self.waiting.splice(..0, self.confirmed.drain(..));
    }

    pub fn begin(&mut self, body: &Value, now: Instant) -> Poll {
        if let Ok(allowed) = serde_json::from_value(body["allowed_updates"].clone()) {
            self.allowed = allowed;
        }
        let offset = body["offset"].as_i64().unwrap_or(0);
        self.confirmed.extend(self.waiting.extract_if(.., |update| update["update_id"].as_i64() < Some(offset)));
        self.latest_poll += 1;
        let limit = body["limit"].as_u64().map_or(MOST_AT_ONCE, |limit| (limit as usize).clamp(1, MOST_AT_ONCE));
        let until = now + Duration::from_secs(body["timeout"].as_u64().unwrap_or(0));
        Poll { number: self.latest_poll, limit, until }
    }

    /// `None` while the call stays open. An error is the description of a 409.
    pub fn answer(&self, poll: &Poll, now: Instant) -> Option<Result<Value, &'static str>> {
        if self.has_webhook {
            return Some(Err("Conflict: can't use getUpdates method while webhook is active"));
        }
        if poll.number != self.latest_poll {
            return Some(Err("Conflict: terminated by other getUpdates request"));
        }
        let is_due = !self.waiting.is_empty() || now >= poll.until;
        is_due.then(|| Ok(self.waiting.iter().take(poll.limit).cloned().collect()))
    }
}
