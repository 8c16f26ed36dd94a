//! The simulated JSON Lines log: a line for each turn, and for each question that refers back to something.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use lantern_base::moment::plus_ms;
use serde_json::{Value, json};

use super::DAY_MS;

/// Questions after the install, those on which Piper picked an antecedent, and those where it was the one meant.
pub const QUESTIONS: usize = 60;
pub const FIRED: usize = 45;
pub const RIGHT: usize = 41;
/// Wrong picks that a lenient rater takes for right.
pub const NEAR_MISSES: usize = 2;
/// From the oldest. Each has a week's questions from before the install.
pub const PARTS: [&str; 2] = ["events.jsonl.2.gz", "events.jsonl.1"];

pub struct Log(File);

impl Log {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        Ok(Self(File::options().append(true).create(true).open(folder.join("events.jsonl"))?))
    }

    /// With older and worse picks, which a follow-up must leave out. They have been rotated, as by logrotate.
    pub fn create(folder: &Path, now: Timestamp) -> anyhow::Result<Self> {
        let [compressed, plain] = PARTS.map(|part| folder.join(part));
        Self(File::create(&plain)?).questions(plus_ms(now, -10 * DAY_MS), 59, 39)?;
        let mut gzip = GzEncoder::new(File::create(compressed)?, Compression::fast());
        std::io::copy(&mut File::open(&plain)?, &mut gzip)?;
        gzip.finish()?;
        Self(File::create(&plain)?).questions(plus_ms(now, -3 * DAY_MS), 59, 39)?;
        Self::open(folder)
    }

    pub fn turn(&self, turn: i64, at: Timestamp) -> anyhow::Result<()> {
        self.append(&json!({ "at": at, "event": "turn", "turn": turn }))
    }

    /// A week's questions, a millisecond apart.
    pub fn questions(&self, from: Timestamp, fired: usize, right: usize) -> anyhow::Result<()> {
        (0..QUESTIONS).try_for_each(|index| {
            let wrong = if index < right + NEAR_MISSES { "the invoice folder" } else { "the backup" };
            let picked = (index < fired).then_some(if index < right { "the invoice" } else { wrong });
            let at = plus_ms(from, index as i64 + 1);
            self.append(&json!({ "at": at, "event": "question", "antecedent": picked, "meant": "the invoice" }))
        })
    }

    /// In one write, so that the lines of two writers cannot mix.
    fn append(&self, event: &Value) -> anyhow::Result<()> {
        Ok((&self.0).write_all(format!("{event}\n").as_bytes())?)
    }
}
