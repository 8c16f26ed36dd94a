//! Having each family's sample judged again, and comparing the labels with the record.

use std::path::Path;

use lantern_base::durable;
use serde::{Deserialize, Serialize};

use super::Spec;
use super::chance::Outcome;
use super::figures::{Agreement, Case, Family};
use crate::judged::{Ask, Conclusions, Judged, OPERATOR, Rated, Sheet};
use crate::rows::{Cell, CsvWriter};

/// What a report's judge may answer.
pub const LABELS: &[&str] = &["repeat", "clean", "unscorable"];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Audit {
    pub judge: Option<String>,
    pub model: String,
    pub asked: usize,
    pub judged: usize,
    pub calls: u64,
    pub cost_usd: Option<f64>,
    pub incomplete: Option<String>,
    /// The rows had no evidence but the record's own reason.
    pub saw_only_why: bool,
    /// A report from before there could be several raters has none.
    #[serde(flatten)]
    pub rated: Option<Rated>,
}

/// `None` if there is nothing to judge.
pub fn rate(spec: &Spec, families: &mut [Family], ask: Ask<'_>) -> anyhow::Result<Option<Sheet>> {
    let rows: Vec<_> = in_turns(families).map(|case| std::mem::take(&mut case.row)).collect();
    if rows.is_empty() {
        return Ok(None);
    }
    Sheet::rate(rows, spec.panel(), Conclusions { values: LABELS, ..Conclusions::default() }, ask).map(Some)
}

/// Every family's repeats go before any clean row, in turns, so that a short budget is shared out.
fn in_turns(families: &mut [Family]) -> impl Iterator<Item = &mut Case> {
    let mut cases: Vec<_> = families.iter_mut().flat_map(|family| family.sample.iter_mut().enumerate()).collect();
    cases.sort_by_key(|(index, case)| (case.outcome != Outcome::Repeat, *index));
    cases.into_iter().map(|(_, case)| case)
}

/// Gives each family its agreement with the record, and saves the labels in `out`.
pub fn compare(sheet: &Sheet, families: &mut [Family], out: &Path) -> anyhow::Result<Audit> {
    for (case, (label, decision)) in in_turns(families).zip(sheet.labels_or_unscorable().zip(sheet.decisions())) {
        case.label = label.map(str::to_owned);
        case.is_reviewed = decision.is_some_and(|(_, by)| by == OPERATOR);
    }
    for family in families.iter_mut().filter(|family| !family.sample.is_empty()) {
        family.audit = Some(agreement(family));
    }
    let Judged { model, asked, judged, calls, cost_usd, incomplete, rated, .. } = sheet.summary();
    sheet.save(&out.join("judged.jsonl"))?;
    save(out, families, &model)?;
    let judge = rated.as_ref().map(|rated| Vec::from_iter(rated.judges.keys().cloned()).join(", "));
    Ok(Audit { judge, model, asked, judged, calls, cost_usd, incomplete, saw_only_why: sheet.saw_only_why, rated })
}

fn agreement(family: &Family) -> Agreement {
    let mut agreement = Agreement::default();
    for case in &family.sample {
        let compared = if case.outcome == Outcome::Repeat { &mut agreement.repeats } else { &mut agreement.clean };
        compared.sampled += 1;
        compared.judged += u64::from(case.label.is_some());
        compared.agreed += u64::from(case.label.as_deref() == Some(case.outcome.as_str()));
    }
    agreement
}

/// Only the models' labels. The operator's are in `judged.jsonl`.
fn save(out: &Path, families: &[Family], model: &str) -> anyhow::Result<()> {
    durable::write_with(&out.join("judged.csv"), durable::PRIVATE, |file| {
        let mut table = CsvWriter::new(file, ["id", "family", "result", "why", "model_label", "model"])?;
        for (family, case) in families.iter().flat_map(|family| family.sample.iter().map(move |case| (family, case))) {
            let label = case.label.as_deref().filter(|_| !case.is_reviewed).unwrap_or_default();
            table.write([&case.id, &family.family, case.outcome.as_str(), &case.why, label, model].map(Cell::Text))?;
        }
        table.finish().map(drop)
    })
}
