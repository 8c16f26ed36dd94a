//! A report whose rows are counted and judged, which needs no store or judge to be written out.

use std::mem::take;
use std::path::Path;

use anyhow::Context;
use jiff::tz::TimeZone;
use lantern_base::durable;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::figures::Case;
use super::result::{MARKDOWN_FILE, ReportResult};
use super::{FORMAT_VERSION, Made, Report, Setting, Spec};
use super::{audit, chances, history, html, markdown, message, sections, tally, wording};
use crate::judged::{Ask, Sheet};
use crate::sources::Source;

#[derive(Serialize, Deserialize)]
pub struct Draft {
    report: Report,
    /// Each family's latest repeats and its sample, which its stored form leaves out.
    cases: Vec<(Vec<Case>, Vec<Case>)>,
    /// `None` if there is no judge, or nothing to judge.
    pub(super) sheet: Option<Sheet>,
}

impl Draft {
    /// Counts the rows, writes them to `out`, and has a sample judged. If `stop` ends it, the error is the `Halt`.
    pub fn compile(spec: &Spec, setting: &Setting<'_>, ask: Ask<'_>) -> anyhow::Result<Self> {
        // An interrupted query fails with SQLite's words, which would hide the reason.
        Self::count(spec, setting, ask).map_err(|error| setting.stop.check().err().map_or(error, Into::into))
    }

    fn count(spec: &Spec, setting: &Setting<'_>, ask: Ask<'_>) -> anyhow::Result<Self> {
        setting.stop.check()?;
        let sample_rows = if spec.judge.is_empty() { 0 } else { spec.sample_rows() };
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
        let sheet = audit::rate(spec, &mut families, ask)?;
        let mut cases = Vec::new();
        for family in &mut families {
            family.previous = previous.as_ref().and_then(|previous| previous.rate(&family.family));
            cases.push((take(&mut family.latest_repeats), take(&mut family.sample)));
        }
        let report = Report {
            job: setting.job.to_owned(),
            job_zone: setting.job_zone.clone(),
            period: setting.period,
            snapshots: setting.snapshots.clone(),
            families,
            past: history::chain(setting, previous),
            previous_fault,
            audit: None,
            sections,
        };
        Ok(Self { report, cases, sheet })
    }

    /// Writes `report.md`, `report.html` and the judges' labels to `out`.
    pub fn publish(self, out: &Path, job_zone: &TimeZone) -> anyhow::Result<Made> {
        let mut report = Report { job_zone: job_zone.clone(), ..self.report };
        for (family, (latest_repeats, sample)) in report.families.iter_mut().zip(self.cases) {
            family.latest_repeats = latest_repeats;
            family.sample = sample;
        }
        report.audit = self.sheet.map(|sheet| audit::compare(&sheet, &mut report.families, out)).transpose()?;
        report.families.iter_mut().for_each(|family| family.weigh());
        let result = ReportResult {
            version: FORMAT_VERSION,
            period: report.period,
            snapshots: report.snapshots.iter().map(|source| Source { content: None, ..source.clone() }).collect(),
            families: report.families.clone(),
            audit: report.audit.clone(),
            sections: report.sections.iter().map(|section| (section.title.clone(), section.rows())).collect(),
        };
        let markdown = markdown::text(&report);
        durable::write(&out.join(MARKDOWN_FILE), markdown.as_bytes(), durable::PRIVATE)?;
        durable::write(&out.join("report.html"), html::page(&report).0.as_bytes(), durable::PRIVATE)?;
        let notice = message::notice(&report, json!(result));
        let summary = wording::finding(&report);
        Ok(Made { summary, result: ReportResult { snapshots: report.snapshots, ..result }, notice, markdown })
    }
}
