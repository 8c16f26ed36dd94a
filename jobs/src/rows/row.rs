//! The row being read. Its storage is used again for the next one.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use super::{Cell, Header};

/// A file's line or a query's row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    pub file: Option<PathBuf>,
    pub line: u64,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.file {
            Some(file) => write!(f, "{}, line {}", file.display(), self.line),
            None => write!(f, "the query's row {}", self.line),
        }
    }
}

#[derive(Debug, Clone)]
pub(super) enum Slot {
    /// The row does not mention this column.
    Absent,
    Plain(Cell<'static>),
    Text(Range<usize>),
}

/// A row's values, in the order of the header, with all their text in one buffer.
#[derive(Debug, Default)]
pub(super) struct Record {
    pub text: String,
    pub slots: Vec<Slot>,
}

impl Record {
    pub fn clear(&mut self) {
        self.text.clear();
        self.slots.clear();
    }

    pub fn keep(&mut self, text: &str) -> Slot {
        let start = self.text.len();
        self.text.push_str(text);
        Slot::Text(start..self.text.len())
    }

    pub fn has(&self, position: usize) -> bool {
        !matches!(self.slots.get(position), None | Some(Slot::Absent))
    }

    pub fn cell(&self, position: usize) -> Cell<'_> {
        match self.slots.get(position) {
            None | Some(Slot::Absent) => Cell::Null,
            Some(Slot::Plain(cell)) => *cell,
            Some(Slot::Text(range)) => Cell::Text(&self.text[range.clone()]),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Row<'a> {
    pub(super) header: &'a Header,
    pub(super) record: &'a Record,
    pub(super) line: u64,
}

impl<'a> Row<'a> {
    /// The cell of a column that was asked for, counting the required ones and then the optional ones.
    /// An optional column that is not there gives `Null`.
    pub fn get(&self, wanted: usize) -> Cell<'a> {
        self.header.position(wanted).map_or(Cell::Null, |position| self.record.cell(position))
    }

    /// Every column, asked for or not, in the order of the header.
    pub fn cells(&self) -> impl Iterator<Item = (&'a str, Cell<'a>)> + use<'a> {
        let record = self.record;
        self.header.names().iter().enumerate().map(move |(position, name)| (name.as_str(), record.cell(position)))
    }

    /// The columns so far. In JSON Lines a later row can add more at the end.
    pub fn header(&self) -> &'a Header {
        self.header
    }

    /// The line on which the row starts, or its number in a query. [`super::Source::location`] names it.
    pub fn line(&self) -> u64 {
        self.line
    }

    pub fn to_json(&self) -> crate::sql::Row {
        self.cells().map(|(name, cell)| (name.to_owned(), cell.json())).collect()
    }
}
