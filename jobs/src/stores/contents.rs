//! What each format of store is given, and what it makes of that.

use lantern_base::names::Target;
use rusqlite::Connection;

/// The bytes of one state of a store, wherever they lie.
pub trait Image: Send + Sync {
    fn bytes(&self) -> u64;

    /// Fills the buffer. The range must lie inside the image.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> anyhow::Result<()>;
}

/// One state of a store, ready for SQL.
pub trait Contents: Send + Sync {
    fn bytes(&self) -> u64;

    /// What a connection opens or attaches, while this is alive.
    fn uri(&self) -> String;

    /// Adds the tables that are not in that database already, which the connection knows as `schema`.
    fn add_tables(&self, _connection: &Connection, _schema: &str) -> rusqlite::Result<()> {
        Ok(())
    }

    /// Fails if SQL would give answers that mislead.
    fn ensure_usable(&self, _store: &Target) -> anyhow::Result<()> {
        Ok(())
    }

    /// For a store that is read by lines.
    fn line_counts(&self) -> Option<&LineCounts> {
        None
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LineCounts {
    /// Lines that are not blank, the bad ones among them.
    pub lines: u64,
    /// Lines that cannot be read, and so are not in the table.
    pub bad_lines: u64,
    /// The numbers of the first few, counting from 1 as an editor does.
    pub first_bad_lines: Vec<u64>,
}

impl LineCounts {
    const NAMED_BAD_LINES: usize = 10;

    pub(super) fn add_bad(&mut self, line: u64) {
        self.lines += 1;
        self.bad_lines += 1;
        if self.first_bad_lines.len() < Self::NAMED_BAD_LINES {
            self.first_bad_lines.push(line);
        }
    }
}
