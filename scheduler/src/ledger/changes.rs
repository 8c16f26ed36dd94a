//! The changes that agents have reported.

use jiff::Timestamp;
use lantern_base::names::PeerName;
use lantern_jobs::change::Change;

use super::{Ledger, Row, cells};

#[derive(Debug, Clone, PartialEq)]
pub struct AgentChange {
    pub agent: PeerName,
    pub change: Change,
}

impl Ledger {
    pub fn save_change(&mut self, agent: &PeerName, change: &Change, now: Timestamp) -> anyhow::Result<()> {
        let seq = self.record(now, "change", &format!("{agent}/{}", change.id), change)?;
        let open = !change.state.has_ended() || change.revert_at.is_some();
        self.write(
            "INSERT INTO changes (seq, id, agent, revision, open, change) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
             ON CONFLICT (id) DO UPDATE SET revision = excluded.revision, open = excluded.open, change = excluded.change",
            cells![seq, &*change.id, &**agent, i64::try_from(change.revision)?, open, serde_json::to_string(change)?],
        )
    }

    pub fn change(&mut self, id: &str) -> anyhow::Result<Option<AgentChange>> {
        self.first("SELECT agent, change FROM changes WHERE id = ?1", cells![id], change)
    }

    /// Newest first.
    pub fn changes(&mut self, limit: u32) -> anyhow::Result<Vec<AgentChange>> {
        self.all("SELECT agent, change FROM changes ORDER BY seq DESC LIMIT ?1", cells![limit], change)
    }

    /// Those that are under way, or whose revert is still to come.
    pub fn open_changes(&mut self) -> anyhow::Result<Vec<AgentChange>> {
        self.all("SELECT agent, change FROM changes WHERE open = 1 ORDER BY seq", &[], change)
    }

    /// An agent that has had more than this acknowledged knows that the ledger was restored.
    pub fn change_revisions(&mut self, agent: &PeerName) -> anyhow::Result<u64> {
        let select = "SELECT CAST(coalesce(sum(revision), 0) AS BIGINT) FROM changes WHERE agent = ?1";
        Ok(self.first(select, cells![&**agent], |row| row.int(0))?.unwrap_or(0).unsigned_abs())
    }
}

fn change(row: &Row) -> anyhow::Result<AgentChange> {
    Ok(AgentChange { agent: row.text(0)?.parse()?, change: row.json(1)? })
}
