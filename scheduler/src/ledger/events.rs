//! The append-only chain of events, each hashed with the one before, and the check of it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Ledger, Row, cells};

const HEAD_NOTE: &str = "head";
pub(super) const PAGE_ROWS: i64 = 2000;

/// The end of the chain is also kept outside it, so that cutting events off the end shows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Head {
    seq: i64,
    hash: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Event {
    pub seq: i64,
    pub at: Timestamp,
    pub kind: String,
    pub subject: String,
    /// JSON.
    pub data: String,
    pub hash: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Verdict {
    pub ok: bool,
    /// How many events were found whole.
    pub events: i64,
    /// The last hash. Anyone who can rewrite the ledger can rewrite the chain, but not a copy of this.
    pub head: String,
    pub fault: Option<String>,
}

impl Head {
    pub fn load(ledger: &mut Ledger) -> anyhow::Result<Self> {
        Ok(ledger.note(HEAD_NOTE)?.unwrap_or_default())
    }

    pub fn save(&self, ledger: &mut Ledger) -> anyhow::Result<()> {
        ledger.set_note(HEAD_NOTE, self)
    }

    fn next(&self, at: Timestamp, kind: &str, subject: &str, data: &str) -> Self {
        let seq = self.seq + 1;
        let mut hasher = blake3::Hasher::new();
        for field in [&self.hash, &seq.to_string(), &at.as_millisecond().to_string(), kind, subject, data] {
            hasher.update(&(field.len() as u64).to_le_bytes()).update(field.as_bytes());
        }
        Self { seq, hash: hasher.finalize().to_hex().to_string() }
    }
}

impl Ledger {
    /// Appends an event, and gives its number.
    pub fn record(&mut self, at: Timestamp, kind: &str, subject: &str, data: &impl Serialize) -> anyhow::Result<i64> {
        self.begin()?;
        let data = serde_json::to_string(data)?;
        let head = self.head.clone().unwrap_or_default().next(at, kind, subject, &data);
        let insert = "INSERT INTO events (seq, at, kind, subject, data, hash) VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
        self.write(insert, cells![head.seq, at, kind, subject, data, head.hash.as_str()])?;
        Ok(self.head.insert(head).seq)
    }

    /// The next events after number `seq`, oldest first. None means that there are no more.
    pub fn events_after(&mut self, seq: i64) -> anyhow::Result<Vec<Event>> {
        let select = "SELECT seq, at, kind, subject, data, hash FROM events WHERE seq > ?1 ORDER BY seq LIMIT ?2";
        self.all(select, cells![seq, PAGE_ROWS], event)
    }

    /// Checks the file, the chain, and that each run is as its last event left it.
    pub fn verify(&mut self) -> anyhow::Result<Verdict> {
        self.engine.begin_reading()?;
        let mut head = Head::default();
        let checked = self.engine.check().and_then(|()| self.walk(&mut head)).and_then(|()| self.verify_runs());
        self.rollback();
        let fault = checked.err().map(|cause| format!("{cause:#}"));
        Ok(Verdict { ok: fault.is_none(), events: head.seq, head: head.hash, fault })
    }

    /// The quick part of `verify`, for each start: the chain ends where it should, and, if asked, no
    /// page of the file is damaged.
    pub fn verify_head(&mut self, pages: bool) -> anyhow::Result<()> {
        if pages {
            self.engine.check()?;
        }
        let select = "SELECT seq, hash FROM events ORDER BY seq DESC LIMIT 1";
        let last = self.first(select, &[], |row| Ok(Head { seq: row.int(0)?, hash: row.string(1)? }))?;
        ends_at(&last.unwrap_or_default(), &Head::load(self)?)
    }

    fn walk(&mut self, head: &mut Head) -> anyhow::Result<()> {
        let mut page = self.events_after(i64::MIN)?;
        while !page.is_empty() {
            for Event { seq, at, kind, subject, data, hash } in page {
                let next = head.next(at, &kind, &subject, &data);
                anyhow::ensure!(seq == next.seq, "the chain breaks at event {}, which is missing", next.seq);
                anyhow::ensure!(
                    hash == next.hash,
                    "the chain breaks at event {seq} ({kind} {subject}), which was altered"
                );
                *head = next;
            }
            page = self.events_after(head.seq)?;
        }
        ends_at(head, &Head::load(self)?)
    }
}

fn ends_at(last: &Head, expected: &Head) -> anyhow::Result<()> {
    anyhow::ensure!(
        last == expected,
        "the chain should end at event {}, but ends at {} or with another hash",
        expected.seq,
        last.seq
    );
    Ok(())
}

fn event(row: &Row) -> anyhow::Result<Event> {
    Ok(Event {
        seq: row.int(0)?,
        at: row.time(1)?,
        kind: row.string(2)?,
        subject: row.string(3)?,
        data: row.string(4)?,
        hash: row.string(5)?,
    })
}
