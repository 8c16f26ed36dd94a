//! An audit's work: snapshots, SQL, the operator's program, then the judges.

use std::collections::BTreeSet;

use lantern_base::state::State;
use lantern_base::text::counted;
use lantern_host::outcome;
use lantern_jobs::kinds::audit::{self, AuditResult, Labelled, Spec};
use lantern_jobs::result::RunResult;
use lantern_proto::v1::Outcome;

use super::run_context::{RunContext, ending, succeeded};
use crate::engine::Ending;

pub fn run(shop: &mut RunContext<'_>, spec: &Spec) -> anyhow::Result<Ending> {
    shop.take_snapshots(false)?;
    let mut findings = audit::examine(spec, &*shop.database()?, shop.period, &shop.folder.out())?;
    let dry_run = shop.run.detail.dry_run;
    let program = match &spec.run {
        Some(argv) if dry_run => {
            lantern_host::command::ensure_startable(&shop.program(argv, &shop.coordinator.home)).map(|()| None)?
        }
        Some(argv) => Some(shop.run_on_copies(argv)?),
        None => None,
    };
    let exit_code = program.as_ref().and_then(|program| program.exit_code);
    let failure = program.filter(|program| !succeeded(program)).map(|program| program.reason);
    let unread = if dry_run || failure.is_some() { Vec::new() } else { judge(shop, spec, &mut findings)? };
    let state = match (&failure, findings.violations()) {
        _ if !unread.is_empty() => State::Void,
        (None, None) => State::Succeeded,
        _ => State::Failed,
    };
    let faults: Vec<String> = failure.into_iter().chain(unread).chain(findings.violations()).collect();
    let finding = match (faults.is_empty(), spec.checks.len()) {
        (false, _) => format!("{}; looked at", faults.join("; ")),
        (true, 0) => "audited".to_owned(),
        (true, checks) => format!("{} found nothing in", counted(checks, "check")),
    };
    let mut reason =
        format!("{}{finding} {}", if dry_run { "dry run, without its program or judges: " } else { "" }, shop.looked());
    if state != State::Void {
        for (name, sample) in &mut findings.samples {
            let Some(labelled) = &mut sample.judged else { continue };
            let counts = labelled.commonest_labels();
            let each: Vec<String> = counts.iter().map(|(label, count)| format!("{count} {label}")).collect();
            let each = if each.is_empty() { "no data".to_owned() } else { each.join(", ") };
            let rows = counted(labelled.judged.judged, "row");
            reason += &format!("; of {rows} in the sample {name}, model-labelled: {each}");
            labelled.counts = Some(counts);
        }
    }
    findings.sources = shop.sources();
    Ok(ending(Outcome { exit_code, ..outcome::new(state, reason) }, &RunResult::Audit(findings)))
}

/// Gives a sentence for each sample that was not judged whole. A judge has one budget for all its samples.
fn judge(shop: &RunContext<'_>, spec: &Spec, findings: &mut AuditResult) -> anyhow::Result<Vec<String>> {
    let setting = shop.judging();
    let mut unread = Vec::new();
    for judge in spec.samples.values().filter_map(|sample| sample.judge.as_deref()).collect::<BTreeSet<_>>() {
        let mut session = shop.settings.judge(judge)?.begin(&setting);
        for (name, sample) in
            findings.samples.iter_mut().filter(|(name, _)| spec.samples[*name].judge.as_deref() == Some(judge))
        {
            let judged = session.label(&sample.rows, None, &shop.stop)?;
            let done = judged.judged;
            let asked = judged.asked;
            unread.extend(
                judged
                    .incomplete
                    .as_ref()
                    .map(|cause| format!("{done} of {asked} rows of the sample {name} were judged: {cause}")),
            );
            sample.judged = Some(Labelled { judged, counts: None });
        }
    }
    Ok(unread)
}
