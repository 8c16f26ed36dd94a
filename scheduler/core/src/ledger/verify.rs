//! Checking the record: the chain of events, and that the tables say what the events do.

use anyhow::bail;
use serde::Serialize;

use super::events::Head;
use super::{Ledger, Unreachable};

/// A table, its rows, and the same rows as the events tell of them.
const MIRRORED: [(&str, &str, &str); 2] = [
    (
        "freezes",
        "SELECT job, record, seq FROM freezes",
        "SELECT subject, data, seq FROM events WHERE kind = 'job.frozen'",
    ),
    (
        "scores",
        "SELECT CAST(seq AS TEXT), score FROM scores",
        "SELECT CAST(seq AS TEXT), data FROM events WHERE kind IN ('score', 'score.added', 'score.voided')",
    ),
];

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Verdict {
    pub ok: bool,
    /// How many events were found whole.
    pub events: i64,
    /// The last hash. Anyone who can rewrite the ledger can rewrite the chain, but not a copy of this.
    pub head: String,
    pub fault: Option<String>,
}

impl Ledger {
    /// Checks the file, the chain, and that each run, change, freeze and score is as its last event left it.
    pub fn verify(&mut self) -> anyhow::Result<Verdict> {
        let mut head = Head::default();
        let checked = self.reading(|ledger| {
            ledger.database.check()?;
            ledger.walk(&mut head)?;
            ledger.verify_runs()?;
            ledger.verify_changes()?;
            ledger.verify_mirrored()
        });
        let fault = match checked {
            Err(cause) if cause.is::<Unreachable>() => return Err(cause),
            checked => checked.err().map(|cause| format!("{cause:#}")),
        };
        Ok(Verdict { ok: fault.is_none(), events: head.seq, head: head.hash, fault })
    }

    /// The quick part of `verify`, for each start: the chain ends where it should, and, if asked, no
    /// page of the file is damaged.
    pub fn verify_head(&mut self, pages: bool) -> anyhow::Result<()> {
        self.reading(|ledger| {
            if pages {
                ledger.database.check()?;
            }
            let select = "SELECT seq, hash FROM events ORDER BY seq DESC LIMIT 1";
            let last = ledger.first(select, &[], |row| Ok(Head { seq: row.int(0)?, hash: row.string(1)? }))?;
            last.unwrap_or_default().is_the_end(ledger)
        })
    }

    fn verify_mirrored(&mut self) -> anyhow::Result<()> {
        for (table, rows, events) in MIRRORED {
            for (these, those) in [(rows, events), (events, rows)] {
                if let Some(key) = self.first(&format!("{these} EXCEPT {those} LIMIT 1"), &[], |row| row.string(0))? {
                    bail!("the table {table} differs from the events, at {key}");
                }
            }
        }
        Ok(())
    }
}
