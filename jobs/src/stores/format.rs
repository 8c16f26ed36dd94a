//! The list of the formats of store, and all that the agent and the bench need to ask about one.

use std::path::Path;
use std::sync::Arc;

use lantern_base::stop::Stop;
use lantern_proto::v1::snapshot_up;

use super::{Contents, Image, jsonl, sqlite};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Sqlite,
    Jsonl,
}

impl Format {
    const ALL: [Self; 2] = [Self::Sqlite, Self::Jsonl];

    /// By the file's name. A database can have any name.
    pub fn of(path: &Path) -> Self {
        let ending = path.extension().unwrap_or_default();
        let claims = |format: &Self| format.endings().iter().any(|known| ending.eq_ignore_ascii_case(known));
        Self::ALL.into_iter().find(claims).unwrap_or(Self::Sqlite)
    }

    /// How the name of a copy ends.
    pub fn ending(self) -> &'static str {
        self.endings()[0]
    }

    fn endings(self) -> &'static [&'static str] {
        match self {
            Self::Sqlite => &["db"],
            Self::Jsonl => &["jsonl", "ndjson"],
        }
    }

    /// Its number on the wire, which is also the one in a kept snapshot's map.
    pub fn number(self) -> i32 {
        let known = match self {
            Self::Sqlite => snapshot_up::Format::Sqlite,
            Self::Jsonl => snapshot_up::Format::Jsonl,
        };
        known.into()
    }

    pub fn with_number(number: i32) -> Option<Self> {
        Self::ALL.into_iter().find(|format| format.number() == number)
    }

    /// The statement that makes the one table that it reads as. A database has tables of its own instead, and only
    /// those can be written.
    pub fn table(self) -> Option<&'static str> {
        match self {
            Self::Sqlite => None,
            Self::Jsonl => Some(jsonl::TABLE),
        }
    }

    /// Fails if no store of this format has that size.
    pub fn check_size(self, bytes: u64) -> anyhow::Result<()> {
        match self {
            Self::Sqlite => sqlite::check_size(bytes),
            Self::Jsonl => Ok(()),
        }
    }

    /// Fails if no store of this format starts so.
    pub fn check_start(self, start: &[u8]) -> anyhow::Result<()> {
        match self {
            Self::Sqlite => sqlite::check_start(start),
            Self::Jsonl => Ok(()),
        }
    }

    /// Makes a snapshot ready for SQL, without a copy. This may read all of it.
    pub fn read(self, image: Arc<dyn Image>, stop: &Stop) -> anyhow::Result<Arc<dyn Contents>> {
        Ok(match self {
            Self::Sqlite => Arc::new(sqlite::InImage::new(image)?),
            Self::Jsonl => Arc::new(jsonl::Log::survey(image, stop)?),
        })
    }
}
