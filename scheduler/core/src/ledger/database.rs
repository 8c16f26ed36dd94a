//! The little that the ledger needs from a database.

use anyhow::{Context, bail};
use jiff::Timestamp;
use lantern_base::moment;
use serde::de::DeserializeOwned;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Claim {
    /// The lease's number, which rises with each change of leader.
    Won(i64),
    HeldBy(String),
}

/// The database is away or silent. Unlike other faults, this one may pass by itself.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(pub(super) String);

/// Statements number their parameters as `?1`, `?2`.
pub(super) trait Database: Send {
    fn execute(&mut self, sql: &str, params: &[Cell]) -> anyhow::Result<u64>;
    fn query(&mut self, sql: &str, params: &[Cell]) -> anyhow::Result<Vec<Row>>;
    /// Inside a transaction: a write that need not be waited for, whose failure a later call may report.
    fn send(&mut self, sql: &str, params: &[Cell]) -> anyhow::Result<()>;
    fn begin(&mut self) -> anyhow::Result<()>;
    /// Opens a transaction that only reads, and sees one state throughout.
    fn begin_reading(&mut self) -> anyhow::Result<()>;
    fn commit(&mut self) -> anyhow::Result<()>;
    fn rollback(&mut self) -> anyhow::Result<()>;
    /// Inside a transaction: shuts other writers out, and renews the lease. False if it is stale.
    fn fence(&mut self, lease: Option<i64>) -> anyhow::Result<bool>;
    fn claim(&mut self, holder: &str) -> anyhow::Result<Claim>;
    fn resign(&mut self, lease: i64) -> anyhow::Result<()>;
    fn is_shared(&self) -> bool;
    /// Copies the write-ahead log into the file without holding up a writer. The server does its own.
    fn fold_log(&mut self) -> anyhow::Result<()> {
        Ok(())
    }
    fn checkpoint(&mut self) -> anyhow::Result<bool>;
    fn rewrite(&mut self) -> anyhow::Result<()>;
    /// Looks for damage below the level of rows.
    fn check(&mut self) -> anyhow::Result<()>;
}

/// Times are milliseconds since the epoch, and booleans are 0 or 1.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Cell {
    Null,
    Int(i64),
    Text(String),
}

macro_rules! cells {
    ($($value:expr),* $(,)?) => { &[$($crate::ledger::database::Cell::from($value)),*] };
}
pub(super) use cells;

macro_rules! cell_from {
    ($($type:ty => $make:expr),* $(,)?) => {$(
        impl From<$type> for Cell {
            fn from(value: $type) -> Self {
                $make(value)
            }
        }
    )*};
}

cell_from! {
    i64 => Cell::Int,
    i32 => |number: i32| Cell::Int(number.into()),
    u32 => |number: u32| Cell::Int(number.into()),
    bool => |flag: bool| Cell::Int(flag.into()),
    Timestamp => |time: Timestamp| Cell::Int(time.as_millisecond()),
    String => Cell::Text,
    &str => |text: &str| Cell::Text(text.to_owned()),
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

pub(super) struct Row(pub Vec<Cell>);

impl Row {
    pub fn int(&self, index: usize) -> anyhow::Result<i64> {
        match self.0.get(index) {
            Some(Cell::Int(number)) => Ok(*number),
            _ => bail!("a stored number is not a number"),
        }
    }

    pub fn text(&self, index: usize) -> anyhow::Result<&str> {
        match self.0.get(index) {
            Some(Cell::Text(text)) => Ok(text),
            _ => bail!("a stored text is not text"),
        }
    }

    pub fn string(&self, index: usize) -> anyhow::Result<String> {
        self.text(index).map(str::to_owned)
    }

    pub fn time(&self, index: usize) -> anyhow::Result<Timestamp> {
        self.int(index).map(moment::from_ms)
    }

    pub fn json<T: DeserializeOwned>(&self, index: usize) -> anyhow::Result<T> {
        serde_json::from_str(self.text(index)?).context("a stored record is damaged")
    }

    /// `None` for NULL, else what `read` makes of the cell.
    pub fn maybe<T>(
        &self,
        index: usize,
        read: impl FnOnce(&Self, usize) -> anyhow::Result<T>,
    ) -> anyhow::Result<Option<T>> {
        (self.0.get(index) != Some(&Cell::Null)).then(|| read(self, index)).transpose()
    }
}
