//! Messages that have yet to be sent. One leaves the table in the commit that records it as sent.

use jiff::Timestamp;
use lantern_base::names::RunId;
use serde::Deserialize;
use serde_json::{Value, json};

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
        self.enqueue_for(None, channel, payload, about, now)
    }

    /// A message that tells of `run` is withdrawn if that is purged.
    pub fn enqueue_for(
        &mut self,
        run: Option<&RunId>,
        channel: &str,
        payload: &str,
        about: &str,
        now: Timestamp,
    ) -> anyhow::Result<i64> {
        let seq = self.record(now, "message.queued", channel, &json!({ "about": about, "run": run }))?;
        self.write("INSERT INTO outbox (seq, channel, payload) VALUES (?1, ?2, ?3)", cells![seq, channel, payload])?;
        Ok(seq)
    }

    pub fn next_message(&mut self, channel: &str) -> anyhow::Result<Option<Message>> {
        self.first("SELECT seq, payload FROM outbox WHERE channel = ?1 ORDER BY seq LIMIT 1", cells![channel], |row| {
            Ok(Message { seq: row.int(0)?, channel: channel.to_owned(), payload: row.string(1)? })
        })
    }

    pub fn is_next(&mut self, message: &Message) -> anyhow::Result<bool> {
        Ok(self.next_message(&message.channel)?.is_some_and(|next| next.seq == message.seq))
    }

    /// The run that a message tells of, if any. It need not be waiting still.
    pub fn run_of_message(&mut self, seq: i64) -> anyhow::Result<Option<RunId>> {
        let select = "SELECT data, at FROM events WHERE seq = ?1";
        let queued = self.first(select, cells![seq], |row| Ok((row.json::<Value>(0)?, row.int(1)?)))?;
        let Some((queued, at)) = queued else { return Ok(None) };
        if let Some(run) = queued.get("run") {
            return Ok(Option::deserialize(run)?);
        }
        // Older events name no run, but it was stored right after its messages.
        let select =
            "SELECT kind, subject, at FROM events WHERE seq > ?1 AND kind <> 'message.queued' ORDER BY seq LIMIT 1";
        let next = self.first(select, cells![seq], |row| {
            let is_its_run = row.text(0)?.starts_with("run.") && row.int(2)? == at;
            Ok(if is_its_run { row.text(1)?.parse().ok() } else { None })
        })?;
        Ok(next.flatten())
    }

    /// It was sent, or else `refusal` says why it never can be.
    pub fn settle(&mut self, message: &Message, refusal: Option<&str>, now: Timestamp) -> anyhow::Result<()> {
        let kind = if refusal.is_some() { "message.refused" } else { "message.sent" };
        // A service may quote what it refuses.
        let may_quote = refusal.is_some() && self.run_of_message(message.seq)?.is_some();
        let cause = if may_quote { None } else { refusal };
        self.record(now, kind, &message.channel, &json!({ "message": message.seq, "cause": cause }))?;
        self.write("DELETE FROM outbox WHERE seq = ?1", cells![message.seq])
    }

    /// Takes the messages that tell of a run out of the outbox, and gives the channel of each.
    pub fn withdraw_messages(&mut self, run: &RunId, now: Timestamp) -> anyhow::Result<Vec<String>> {
        let select = "SELECT seq, channel FROM outbox ORDER BY seq";
        let mut channels = Vec::new();
        for (seq, channel) in self.all(select, &[], |row| Ok((row.int(0)?, row.string(1)?)))? {
            if self.run_of_message(seq)?.as_ref() == Some(run) {
                self.record(now, "message.withdrawn", &channel, &json!({ "message": seq }))?;
                self.write("DELETE FROM outbox WHERE seq = ?1", cells![seq])?;
                channels.push(channel);
            }
        }
        Ok(channels)
    }

    /// How many messages wait in each channel that has any.
    pub fn unsent(&mut self) -> anyhow::Result<std::collections::BTreeMap<String, u32>> {
        let counts = self.all("SELECT channel, count(*) FROM outbox GROUP BY channel", &[], |row| {
            Ok((row.string(0)?, row.int(1)?.try_into()?))
        })?;
        Ok(counts.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_from_before_events_named_its_run_is_withdrawn_with_that_run_alone() {
        let mut ledger = Ledger::in_memory().unwrap();
        let now = Timestamp::UNIX_EPOCH;
        for run in ["purged", "other"] {
            for channel in ["hook", "phone"] {
                let seq = ledger.record(now, "message.queued", channel, &json!({ "about": "report" })).unwrap();
                ledger.write("INSERT INTO outbox VALUES (?1, ?2, ?3)", cells![seq, channel, run]).unwrap();
            }
            ledger.record(now, "run.changed", run, &()).unwrap();
        }
        assert_eq!(ledger.withdraw_messages(&"purged".parse().unwrap(), now).unwrap(), ["hook", "phone"]);
        assert_eq!(ledger.next_message("hook").unwrap().unwrap().payload, "other");
    }
}
