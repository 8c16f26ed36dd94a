//! Having each family's sample judged again, and comparing the model's labels with the record.

use lantern_base::durable;
use serde::{Deserialize, Serialize};

use super::chance::Outcome;
use super::figures::{Agreement, Family};
use super::{Ask, Setting, Spec};
use crate::judged::Judged;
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
}

/// `None` if there is no judge, or nothing to judge.
pub fn run(
    spec: &Spec,
    setting: &Setting<'_>,
    families: &mut [Family],
    judge: Option<Ask<'_>>,
) -> anyhow::Result<Option<Audit>> {
    let Some(ask) = judge else { return Ok(None) };
    // Every family's repeats go before any clean row, in turns, so that a short budget is shared out.
    let mut cases: Vec<_> = families.iter_mut().flat_map(|family| family.sample.iter_mut().enumerate()).collect();
    cases.sort_by_key(|(index, case)| (case.outcome != Outcome::Repeat, *index));
    let mut rows: Vec<_> = cases.iter_mut().map(|(_, case)| std::mem::take(&mut case.row)).collect();
    if rows.is_empty() {
        return Ok(None);
    }
    let saw_only_why = super::evidence::blind(&mut rows);
    let Judged { model, labels, calls, cost_usd, incomplete, .. } = ask(&rows)?;
    for ((_, case), label) in cases.iter_mut().zip(labels) {
        case.model_label = label.filter(|label| LABELS.contains(&label.as_str()));
    }
    let asked = rows.len();
    let judged = cases.iter().filter(|(_, case)| case.model_label.is_some()).count();
    let incomplete =
        incomplete.or_else(|| (judged < asked).then(|| format!("a label must be one of {}", LABELS.join(", "))));
    for family in families.iter_mut().filter(|family| !family.sample.is_empty()) {
        family.audit = Some(agreement(family));
    }
    save(setting, families, &model)?;
    Ok(Some(Audit { judge: spec.judge.clone(), model, asked, judged, calls, cost_usd, incomplete, saw_only_why }))
}

fn agreement(family: &Family) -> Agreement {
    let mut agreement = Agreement::default();
    for case in &family.sample {
        let compared = if case.outcome == Outcome::Repeat { &mut agreement.repeats } else { &mut agreement.clean };
        compared.sampled += 1;
        compared.judged += u64::from(case.model_label.is_some());
        compared.agreed += u64::from(case.model_label.as_deref() == Some(case.outcome.as_str()));
    }
    agreement
}

fn save(setting: &Setting<'_>, families: &[Family], model: &str) -> anyhow::Result<()> {
    durable::write_with(&setting.out.join("judged.csv"), durable::PRIVATE, |file| {
        let mut table = CsvWriter::new(file, ["id", "family", "result", "why", "model_label", "model"])?;
        for (family, case) in families.iter().flat_map(|family| family.sample.iter().map(move |case| (family, case))) {
            let label = case.model_label.as_deref().unwrap_or_default();
            table.write([&case.id, &family.family, case.outcome.as_str(), &case.why, label, model].map(Cell::Text))?;
        }
        table.finish().map(drop)
    })
}
