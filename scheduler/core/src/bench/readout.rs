//! A readout's work: check the frozen rules, take a snapshot, run, score, and check the rules again.

use jiff::Timestamp;
use lantern_base::moment::{self, ms_between};
use lantern_base::span::Span;
use lantern_base::state::State;
use lantern_host::outcome;
use lantern_jobs::kinds::readout::{self, Frozen, ReadoutResult, Scored, Scoring, Spec};
use lantern_jobs::result::RunResult;
use lantern_proto::v1::Outcome;

use super::run_context::{self, RunContext, succeeded};
use crate::engine::Ending;
use crate::ledger::Freeze;

pub fn run(shop: &mut RunContext<'_>, spec: &Spec) -> anyhow::Result<Ending> {
    let began = moment::now();
    let coordinator = shop.coordinator;
    let job = shop.job;
    let freezes = coordinator.read_blocking(|ledger| ledger.freezes(&job.name))?;
    if let Some(reason) = job.unfrozen(&coordinator.home, &freezes) {
        return Ok(shop.unfinished(outcome::new(State::Void, reason)));
    }
    if shop.run.detail.dry_run {
        return rehearse(shop, spec);
    }
    shop.take_snapshots(true)?;
    let program = (!spec.run.is_empty()).then(|| shop.run_on_copies(&spec.run)).transpose()?;
    let exit_code = program.as_ref().and_then(|program| program.exit_code);
    let scored = match program.filter(|program| !succeeded(program)) {
        Some(failed) => Err(anyhow::Error::msg(failed.reason)),
        None => spec.sql.as_ref().map(|_| shop.database()).transpose().and_then(|database| {
            readout::score(spec, &coordinator.home, &shop.folder.out(), database.as_deref(), shop.period)
        }),
    };
    // The job's file may have been edited too while the program ran.
    let latest = coordinator.refresh_catalog().jobs.get(&job.name).and_then(|loaded| loaded.clone().ok());
    let changed = latest.as_deref().unwrap_or(job).unfrozen(&coordinator.home, &freezes);
    let mut ending = Ending { has_result: scored.is_ok(), ..Ending::default() };
    let (mut outcome, scoring) = match (changed, scored) {
        (Some(changed), _) => (outcome::new(State::Void, format!("its rules changed while it ran: {changed}")), None),
        (None, Err(error)) => (outcome::of_error(&error, &shop.stop), None),
        (None, Ok(Scored::Void { reason, result, too_few_rows })) => {
            ending.too_few_rows = too_few_rows;
            (outcome::new(State::Void, reason), Some(result))
        }
        (None, Ok(Scored::Valid { summary, result, headline })) => {
            ending.headline = headline;
            (outcome::new(State::Succeeded, summary), Some(result))
        }
    };
    outcome.exit_code = exit_code;
    let result = with_provenance(shop, &freezes, began, &mut outcome, scoring);
    ending.outcome = run_context::ending(outcome, &RunResult::Readout(Box::new(result))).outcome;
    Ok(ending)
}

/// It never runs `run`, which would spend the sealed questions.
fn rehearse(shop: &mut RunContext<'_>, spec: &Spec) -> anyhow::Result<Ending> {
    readout::rehearse(spec, &shop.coordinator.home)?;
    shop.take_snapshots(false)?;
    if let Some(sql) = &spec.sql {
        lantern_jobs::sql::prepare(&*shop.database()?, sql, shop.period).map_err(|cause| cause.context("sql"))?;
    }
    let mut checked = vec!["the hashes match".to_owned()];
    checked.extend((!shop.snapshots.is_empty()).then(|| format!("took {}", shop.looked())));
    checked.push(if spec.sql.is_some() { "the SQL is valid" } else { "the program can start" }.into());
    if !spec.rehearse.is_empty() {
        let rehearsal = shop.run_on_copies(&spec.rehearse)?;
        if !succeeded(&rehearsal) {
            return Ok(
                shop.unfinished(Outcome { reason: format!("the rehearsal failed: {}", rehearsal.reason), ..rehearsal })
            );
        }
        checked.push("the rehearsal passed".into());
    }
    Ok(shop.unfinished(outcome::new(State::Succeeded, format!("dry run: {}", checked.join(", ")))))
}

/// Says in the reason too when it ran, and under which rules.
fn with_provenance(
    shop: &RunContext<'_>,
    freezes: &[Freeze],
    began: Timestamp,
    outcome: &mut Outcome,
    scoring: Option<Scoring>,
) -> ReadoutResult {
    let frozen = |freeze: &Freeze| Frozen {
        at: freeze.at,
        by: freeze.by.clone(),
        digest: freeze.seal.digest(),
        times: freezes.len(),
    };
    let mut result = ReadoutResult {
        scoring,
        followed_at: None,
        gap_seconds: None,
        refrozen: freezes.iter().any(|freeze| freeze.after_a_result),
        frozen: freezes.last().map(frozen),
        sources: shop.sources(),
    };
    if let Some((event, followed)) = shop.run.detail.followed_at.zip(shop.job.trigger.followed()) {
        let gap_ms = ms_between(event, began);
        result.followed_at = Some(event);
        result.gap_seconds = Some(gap_ms as f64 / 1000.0);
        outcome.reason += &format!("; {} after {followed}", Span::roughly(gap_ms));
    }
    if result.refrozen {
        outcome.reason += "; its rules were frozen again after an earlier result";
    }
    result
}
