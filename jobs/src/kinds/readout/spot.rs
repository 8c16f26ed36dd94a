//! Where a row came from.

use crate::rows::{Location, Source};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Baseline,
    /// The rows from `run` or `sql`.
    Run,
}

/// Where a row is, in a form small enough to keep for each one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spot {
    pub part: Part,
    pub line: u64,
}

/// The sources of the rows, for naming a [`Spot`].
#[derive(Debug, Clone, Copy)]
pub struct Sources<'a> {
    pub baseline: Option<Source<'a>>,
    pub run: Option<Source<'a>>,
}

impl Sources<'_> {
    pub fn location(&self, Spot { part, line }: Spot) -> Location {
        let source = if part == Part::Baseline { self.baseline } else { self.run };
        source.map_or(Location { file: None, line }, |source| source.location(line))
    }
}
