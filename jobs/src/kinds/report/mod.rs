//! The `report` kind: how often each family's mistake came back in a period, out of how many chances.

mod audit;
mod chance;
mod chances;
pub mod chart;
mod draft;
mod figures;
mod history;
mod html;
mod kept;
mod markdown;
mod message;
mod needs;
mod result;
mod sections;
mod spec;
mod spool;
mod tally;
#[cfg(test)]
mod tests;
mod wording;
mod work;

use std::path::Path;

use jiff::tz::TimeZone;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

pub use audit::LABELS;
pub use draft::Draft;
pub use figures::{Family, Rate};
pub use result::ReportResult;
pub use spec::Spec;
pub use wording::percent;

use lantern_base::stop::Stop;

use crate::notice::Notice;
use crate::period::Period;
use crate::sources::Source;

/// Of a report's `result`, which later reports read as their history.
const FORMAT_VERSION: u32 = 1;

/// What a run gives its report.
pub struct Setting<'a> {
    pub job: &'a str,
    /// The snapshots, with `instant()`. Nothing is written to it.
    pub database: &'a Connection,
    /// The zone of an `at` that has no offset.
    pub store_zone: TimeZone,
    /// The zone in which times are shown.
    pub job_zone: TimeZone,
    pub period: Period,
    pub previous: Period,
    pub snapshots: Vec<Source>,
    /// The results of this job's earlier reports, newest first.
    pub history: Vec<ReportResult>,
    /// Where `run` has left its rows, and where the report's files go.
    pub out: &'a Path,
    pub stop: &'a Stop,
}

#[derive(Debug, Clone)]
pub struct Made {
    /// The finding, in one line.
    pub summary: String,
    pub result: ReportResult,
    pub notice: Notice,
    pub markdown: String,
}

/// All that the three forms of a report are written from.
#[derive(Serialize, Deserialize)]
struct Report {
    job: String,
    #[serde(skip, default = "TimeZone::unknown")]
    job_zone: TimeZone,
    period: Period,
    snapshots: Vec<Source>,
    families: Vec<figures::Family>,
    /// Earlier periods, newest first.
    past: Vec<history::Past>,
    /// Why last period's figures are missing, if they could not be read.
    previous_fault: Option<String>,
    audit: Option<audit::Audit>,
    sections: Vec<sections::Section>,
}
