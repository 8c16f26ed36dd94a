//! The score table: readouts' valid results, scores that were measured elsewhere, and which of them were withdrawn.

use std::collections::HashMap;

use jiff::Timestamp;
use lantern_base::names::{JobName, RunId};
use lantern_jobs::headline::Headline;
use serde::{Deserialize, Serialize};

use super::{Ledger, Row, cells};
use crate::run::{Detail, Origin, Withdrawal};

/// An added score's id is this and the number of its event. No run's id has a colon.
const ADDED: &str = "score:";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Score {
    pub series: String,
    pub suite: Option<String>,
    #[serde(flatten)]
    pub source: ScoreSource,
    pub at: Timestamp,
    pub headline: Headline,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ScoreSource {
    Run {
        job: JobName,
        run: RunId,
    },
    /// It was measured elsewhere.
    Added {
        by: String,
        why: String,
    },
}

/// A score as it stands now.
#[derive(Debug, Clone)]
pub struct KeptScore {
    /// What `void` takes: its run's id, if it has a run.
    pub id: String,
    pub score: Score,
    pub withdrawal: Option<Withdrawal>,
}

/// A row of the table. None is ever changed, so an added score is withdrawn by another.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Entry {
    Score(Score),
    Withdrawal {
        withdraws: String,
        #[serde(flatten)]
        withdrawal: Withdrawal,
    },
}

pub fn added_score_id(seq: i64) -> String {
    format!("{ADDED}{seq}")
}

pub fn is_added_score(id: &str) -> bool {
    id.starts_with(ADDED)
}

impl Score {
    fn id(&self, seq: i64) -> String {
        match &self.source {
            ScoreSource::Run { run, .. } => run.to_string(),
            ScoreSource::Added { .. } => added_score_id(seq),
        }
    }
}

impl Ledger {
    /// Gives its id.
    pub fn add_score(&mut self, score: &Score, now: Timestamp) -> anyhow::Result<String> {
        let seq = match &score.source {
            ScoreSource::Run { job, run } => self.add_entry(now, "score", run, job, score)?,
            ScoreSource::Added { .. } => self.add_entry(now, "score.added", &score.series, "", score)?,
        };
        Ok(score.id(seq))
    }

    /// For an added score. A run's is withdrawn with its run.
    pub fn withdraw_score(&mut self, id: &str, withdrawal: Withdrawal) -> anyhow::Result<()> {
        let now = withdrawal.at;
        let entry = Entry::Withdrawal { withdraws: id.to_owned(), withdrawal };
        self.add_entry(now, "score.voided", id, "", &entry).map(drop)
    }

    fn add_entry(
        &mut self,
        now: Timestamp,
        kind: &str,
        subject: &str,
        job: &str,
        entry: &impl Serialize,
    ) -> anyhow::Result<i64> {
        let seq = self.record(now, kind, subject, entry)?;
        let text = serde_json::to_string(entry)?;
        self.write("INSERT INTO scores (seq, job, score) VALUES (?1, ?2, ?3)", cells![seq, job, text])?;
        Ok(seq)
    }

    /// Latest first. A backfilled score is dated at the due time that it stands for.
    pub fn scores(&mut self) -> anyhow::Result<Vec<KeptScore>> {
        let select = "SELECT scores.seq, scores.score, runs.detail, runs.scheduled_at FROM scores
                      LEFT JOIN events ON events.seq = scores.seq
                      LEFT JOIN runs ON runs.id = events.subject AND events.kind = 'score'
                      ORDER BY scores.seq DESC";
        let rows = self.all(select, &[], |row| {
            let detail: Option<Detail> = row.maybe(2, Row::json)?;
            Ok((row.int(0)?, row.json::<Entry>(1)?, detail.zip(row.maybe(3, Row::time)?)))
        })?;
        let mut withdrawals = HashMap::new();
        let mut scores = Vec::new();
        for (seq, entry, run) in rows {
            let mut score = match entry {
                Entry::Score(score) => score,
                Entry::Withdrawal { withdraws, withdrawal } => {
                    withdrawals.insert(withdraws, withdrawal);
                    continue;
                }
            };
            let id = score.id(seq);
            let mut withdrawal = withdrawals.remove(&id);
            if let Some((detail, due)) = run {
                withdrawal = detail.withdrawal;
                if detail.origin == Origin::Backfill {
                    score.at = due;
                }
            }
            scores.push(KeptScore { id, score, withdrawal });
        }
        scores.sort_by_key(|kept| std::cmp::Reverse(kept.score.at));
        Ok(scores)
    }
}
