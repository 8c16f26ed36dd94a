//! The `report` kind: how often each family's mistake came back in a period, out of how many chances.

mod audit;
mod chance;
mod chances;
pub mod chart;
mod evidence;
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

use anyhow::Context;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rusqlite::Connection;
use serde_json::json;

pub use audit::LABELS;
pub use figures::{Family, Rate};
pub use result::ReportResult;
pub use spec::Spec;
pub use wording::percent;

use lantern_base::durable;
use lantern_base::stop::{Halt, Stop};

use crate::judged::Judged;
use crate::notice::Notice;
use crate::period::Period;
use crate::sources::Source;
use crate::sql::Row;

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
    /// Each store, and when its snapshot was taken.
    pub snapshots: Vec<(String, Timestamp)>,
    /// The results of this job's earlier reports, newest first.
    pub history: Vec<ReportResult>,
    /// Where `run` has left its rows, and where the report's files go.
    pub out: &'a Path,
    pub stop: &'a Stop,
}

/// Labels rows with one of [`LABELS`]. A report calls it once at most.
pub type Ask<'a> = &'a mut dyn FnMut(&[Row]) -> Result<Judged, Halt>;

#[derive(Debug, Clone)]
pub struct Made {
    /// The finding, in one line.
    pub summary: String,
    pub result: ReportResult,
    pub notice: Notice,
    pub markdown: String,
}

/// All that the three forms of a report are written from.
struct Report<'a> {
    setting: &'a Setting<'a>,
    families: Vec<figures::Family>,
    /// Earlier periods, newest first.
    past: Vec<history::Past>,
    /// Why last period's figures are missing, if they could not be read.
    previous_fault: Option<String>,
    audit: Option<audit::Audit>,
    sections: Vec<sections::Section>,
}

/// Counts the rows, has a sample judged, and writes `report.md`, `report.html` and the rows to `out`.
/// If `stop` ends it, the error is the `Halt`.
pub fn make(spec: &Spec, setting: Setting<'_>, judge: Option<Ask<'_>>) -> anyhow::Result<Made> {
    let made = compile(spec, &setting, judge).and_then(|report| publish(&report));
    // An interrupted query fails with SQLite's words, which would hide the reason.
    made.map_err(|error| setting.stop.check().err().map_or(error, Into::into))
}

fn compile<'a>(spec: &Spec, setting: &'a Setting<'a>, judge: Option<Ask<'_>>) -> anyhow::Result<Report<'a>> {
    setting.stop.check()?;
    let sample_rows = if judge.is_some() { spec.sample_rows() } else { 0 };
    let (chances, spool, header) = chances::read(spec, setting, sample_rows > 0)?;
    let (mut families, previous) = tally::count(chances, spec, sample_rows);
    let (previous, previous_fault) = match history::previous(spec, setting, previous) {
        Ok(previous) => (previous, None),
        Err(fault) => (None, Some(format!("{fault:#}"))),
    };
    spool.fill_in(&header, &mut families).context("cannot read back the rows that were set aside")?;
    // Before the judge, so that a mistake in a section costs no money.
    let sections = sections::read(spec, setting)?;
    setting.stop.check()?;
    let audit = audit::run(spec, setting, &mut families, judge)?;
    for family in &mut families {
        family.previous = previous.as_ref().and_then(|previous| previous.rate(&family.family));
        family.weigh();
    }
    Ok(Report { setting, families, past: history::chain(setting, previous), previous_fault, audit, sections })
}

fn publish(report: &Report<'_>) -> anyhow::Result<Made> {
    let setting = report.setting;
    let source =
        |(store, taken_at): &(String, Timestamp)| Source { store: store.clone(), taken_at: *taken_at, content: None };
    let result = ReportResult {
        version: FORMAT_VERSION,
        period: setting.period,
        snapshots: setting.snapshots.iter().map(source).collect(),
        families: report.families.clone(),
        audit: report.audit.clone(),
        sections: report.sections.iter().map(|section| (section.title.clone(), section.rows())).collect(),
    };
    let markdown = markdown::text(report);
    durable::write(&setting.out.join(result::MARKDOWN_FILE), markdown.as_bytes(), durable::PRIVATE)?;
    durable::write(&setting.out.join("report.html"), html::page(report).0.as_bytes(), durable::PRIVATE)?;
    let notice = message::notice(report, json!(result));
    Ok(Made { summary: wording::finding(report), result, notice, markdown })
}
