//! Each job's last good definition, and what the planner remembers of it.

use jiff::Timestamp;
use lantern_base::names::JobName;
use serde_json::json;

use super::{Ledger, Row, cells};
use crate::planner::Memory;

impl Ledger {
    /// A job whose file was removed has no source, and keeps its memory.
    pub fn jobs(&mut self) -> anyhow::Result<Vec<(JobName, Option<String>, Memory)>> {
        self.all("SELECT name, source, memory FROM jobs ORDER BY name", &[], |row| {
            Ok((row.text(0)?.parse()?, row.maybe(1, Row::string)?, row.json(2)?))
        })
    }

    pub fn define_job(
        &mut self,
        name: &JobName,
        source: Option<&str>,
        memory: &Memory,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        self.record(
            now,
            if source.is_some() { "job.defined" } else { "job.removed" },
            name,
            &json!({ "source": source }),
        )?;
        let upsert = "INSERT INTO jobs (name, source, memory) VALUES (?1, ?2, ?3)
                      ON CONFLICT (name) DO UPDATE SET source = excluded.source, memory = excluded.memory";
        self.write(upsert, cells![&**name, source, serde_json::to_string(memory)?])
    }

    pub fn remember(&mut self, name: &JobName, memory: &Memory) -> anyhow::Result<()> {
        self.write("UPDATE jobs SET memory = ?2 WHERE name = ?1", cells![&**name, serde_json::to_string(memory)?])
    }
}
