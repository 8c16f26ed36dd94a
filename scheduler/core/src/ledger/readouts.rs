//! The frozen rules of readouts, and their valid results.

use jiff::Timestamp;
use lantern_base::names::{JobName, RunId};
pub use lantern_jobs::freeze::Freeze;
use lantern_jobs::headline::Headline;
use serde::{Deserialize, Serialize};

use super::{Ledger, cells};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Score {
    pub series: String,
    pub suite: Option<String>,
    pub job: JobName,
    pub run: RunId,
    pub at: Timestamp,
    pub headline: Headline,
}

impl Ledger {
    pub fn add_freeze(&mut self, job: &JobName, freeze: &Freeze) -> anyhow::Result<()> {
        let seq = self.record(freeze.at, "job.frozen", job, freeze)?;
        self.write(
            "INSERT INTO freezes (seq, job, record) VALUES (?1, ?2, ?3)",
            cells![seq, &**job, serde_json::to_string(freeze)?],
        )
    }

    /// Oldest first. The last is in force.
    pub fn freezes(&mut self, job: &str) -> anyhow::Result<Vec<Freeze>> {
        self.all("SELECT record FROM freezes WHERE job = ?1 ORDER BY seq", cells![job], |row| row.json(0))
    }

    pub fn add_score(&mut self, score: &Score) -> anyhow::Result<()> {
        let seq = self.record(score.at, "score", &score.run, score)?;
        self.write(
            "INSERT INTO scores (seq, job, score) VALUES (?1, ?2, ?3)",
            cells![seq, &*score.job, serde_json::to_string(score)?],
        )
    }

    /// Newest first.
    pub fn scores(&mut self) -> anyhow::Result<Vec<Score>> {
        self.all("SELECT score FROM scores ORDER BY seq DESC", &[], |row| row.json(0))
    }
}
