//! One row of a report: its columns, and the little of it that is counted.

use anyhow::Context;
use lantern_base::text::excerpt;
use serde::{Deserialize, Serialize};

use crate::rows::{Cell, Columns};

pub const COLUMNS: Columns<'static> =
    Columns { required: &["id", "family", "at", "result"], optional: &["severity", "verifier", "why"] };
pub const ID: usize = 0;
pub const FAMILY: usize = 1;
pub const AT: usize = 2;
pub const RESULT: usize = 3;
pub const SEVERITY: usize = 4;
pub const VERIFIER: usize = 5;
pub const WHY: usize = 6;

pub const WORD_CHARS: usize = 80;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Repeat,
    Clean,
    Unscorable,
    Pending,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Repeat => "repeat",
            Self::Clean => "clean",
            Self::Unscorable => "unscorable",
            Self::Pending => "pending",
        }
    }

    pub fn of(cell: Cell<'_>) -> anyhow::Result<Self> {
        let text = cell.text();
        let all = [Self::Repeat, Self::Clean, Self::Unscorable, Self::Pending];
        all.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(&text)).with_context(|| {
            format!("unknown result {:?}; it must be repeat, clean, unscorable or pending", excerpt(&text, WORD_CHARS))
        })
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Chance {
    /// A hash of the seed, the family and the id. It tells chances apart, and its order is the sample's.
    pub key: [u8; 16],
    pub at_seconds: f64,
    /// Its position among all the rows read, from 0.
    pub ordinal: u32,
    /// NaN unless the severity is a number.
    pub severity_number: f32,
    pub family: u16,
    pub severity: u16,
    pub verifier: u16,
    pub outcome: Outcome,
    /// It is in the previous period.
    pub is_previous: bool,
}
