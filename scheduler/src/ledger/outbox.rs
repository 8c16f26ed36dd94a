//! Messages that have yet to be sent. One leaves the table in the commit that records it as sent.

use jiff::Timestamp;
use serde_json::json;

use super::{Ledger, cells};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    pub seq: i64,
    pub channel: String,
    pub payload: String,
}

impl Ledger {
    /// `about` says in the record what the message is for.
    pub fn enqueue(&mut self, channel: &str, payload: &str, about: &str, now: Timestamp) -> anyhow::Result<i64> {
        let seq = self.record(now, "message.queued", channel, &json!({ "about": about }))?;
        self.write("INSERT INTO outbox (seq, channel, payload) VALUES (?1, ?2, ?3)", cells![seq, channel, payload])?;
        Ok(seq)
    }

    pub fn next_message(&mut self, channel: &str) -> anyhow::Result<Option<Message>> {
        self.first("SELECT seq, payload FROM outbox WHERE channel = ?1 ORDER BY seq LIMIT 1", cells![channel], |row| {
            Ok(Message { seq: row.int(0)?, channel: channel.to_owned(), payload: row.string(1)? })
        })
    }

    /// It was sent, or else `refusal` says why it never can be.
    pub fn settle(&mut self, message: &Message, refusal: Option<&str>, now: Timestamp) -> anyhow::Result<()> {
        let kind = if refusal.is_some() { "message.refused" } else { "message.sent" };
        self.record(now, kind, &message.channel, &json!({ "message": message.seq, "cause": refusal }))?;
        self.write("DELETE FROM outbox WHERE seq = ?1", cells![message.seq])
    }

    /// How many messages wait in each channel that has any.
    pub fn unsent(&mut self) -> anyhow::Result<std::collections::BTreeMap<String, u32>> {
        let counts = self.all("SELECT channel, count(*) FROM outbox GROUP BY channel", &[], |row| {
            Ok((row.string(0)?, row.int(1)?.try_into()?))
        })?;
        Ok(counts.into_iter().collect())
    }
}
