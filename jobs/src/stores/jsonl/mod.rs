//! A store that is a JSON Lines log, and reads as the table `log(line, json)`.

mod blocks;
mod lines;
mod live;
mod plan;
mod table;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use lantern_base::names::Target;
use lantern_base::stop::Stop;
use rusqlite::Connection;

use super::{Contents, Image, LineCounts};
use blocks::Blocks;
pub use lines::LONGEST_LINE_BYTES;
use lines::{Check, Line, Lines};
pub use live::{LiveLog, Rewritten};

pub const TABLE: &str = "CREATE TABLE log(line INTEGER PRIMARY KEY, json TEXT NOT NULL)";

/// A log that SQL reads where it lies.
pub(super) struct Log {
    blocks: Arc<Blocks>,
    counts: LineCounts,
}

impl Log {
    pub fn survey(image: Arc<dyn Image>, stop: &Stop) -> anyhow::Result<Self> {
        let (blocks, counts) = Blocks::survey(image, &|| Ok(stop.check()?))?;
        Ok(Self { blocks: Arc::new(blocks), counts })
    }
}

impl Contents for Log {
    fn bytes(&self) -> u64 {
        self.blocks.bytes()
    }

    fn uri(&self) -> String {
        ":memory:".to_owned()
    }

    fn add_tables(&self, connection: &Connection, schema: &str) -> rusqlite::Result<()> {
        table::create(connection, schema, self.blocks.clone())
    }

    /// Checks would find nothing wrong in an empty table.
    fn ensure_usable(&self, store: &Target) -> anyhow::Result<()> {
        let lines = self.counts.lines;
        ensure!(
            lines <= 1 || self.counts.bad_lines < lines,
            "no line is JSON among the {lines} of {store}; a log must have one JSON value a line"
        );
        Ok(())
    }

    fn line_counts(&self) -> Option<&LineCounts> {
        Some(&self.counts)
    }
}

/// Makes a scratch database that holds the table of a live log. `check` is called often, and its error ends the work.
pub fn fill(database: &Path, log: File, check: Check<'_>) -> anyhow::Result<LineCounts> {
    let log = LiveLog::new(log, check)?;
    let mut connection = Connection::open(database)?;
    connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
    let transaction = connection.transaction()?;
    transaction.execute_batch(TABLE)?;
    let mut insert = transaction.prepare("INSERT INTO log VALUES (?1, ?2)")?;
    let encoding = lines::encoding_of(&log)?;
    let mut lines = Lines::new(&log, encoding, 0..log.bytes(), check);
    let mut counts = LineCounts::default();
    for number in 1.. {
        let Some(bytes) = lines.next()? else { break };
        match Line::read(bytes, encoding) {
            Line::Blank => {}
            Line::Bad => counts.add_bad(number),
            Line::Json { text, .. } => {
                insert.execute((number, &*text))?;
                counts.lines += 1;
            }
        }
    }
    log.confirm()?;
    drop(insert);
    transaction.commit()?;
    Ok(counts)
}
