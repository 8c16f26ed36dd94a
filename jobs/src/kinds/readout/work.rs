//! A readout's work: check the frozen rules, take a snapshot, run, score, and check the rules again.

use jiff::Timestamp;
use lantern_base::moment::{self, ms_between};
use lantern_base::outcome;
use lantern_base::span::Span;
use lantern_base::state::State;
use lantern_proto::v1::Outcome;

use super::Spec;
use super::rehearse::rehearse;
use super::result::{Frozen, ReadoutResult};
use super::score::{Scored, score};
use crate::freeze::Freeze;
use crate::kind::{Bench, Ending, RunContext, Snapshots};
use crate::sql;

pub fn perform(spec: &Spec, run: &RunContext, bench: &mut dyn Bench) -> anyhow::Result<Ending> {
    let began = moment::now();
    let freezes = bench.freezes()?;
    if let Some(reason) = bench.unfrozen(&freezes) {
        return Ok(outcome::new(State::Void, reason).into());
    }
    if run.dry_run {
        let outcome = dry_run(spec, run, bench)?;
        return Ok(bench.snapshots().unfinished(outcome));
    }
    bench.take_snapshots(true)?;
    let program = if spec.run.is_empty() { None } else { Some(bench.run_on_copies(&spec.run)?) };
    let exit_code = program.as_ref().and_then(|program| program.exit_code);
    let scored = match program {
        Some(program) if !outcome::succeeded(&program) => Err(anyhow::Error::msg(program.reason)),
        _ => score_rows(spec, run, bench.snapshots()),
    };
    let mut result = provenance(run, &freezes, began, bench.snapshots());
    let mut ending = Ending { has_result: scored.is_ok(), ..Ending::default() };
    let mut outcome = match (bench.unfrozen_since(&freezes), scored) {
        (Some(changed), _) => outcome::new(State::Void, format!("its rules changed while it ran: {changed}")),
        (None, Err(error)) => outcome::of_error(&error, &run.stop),
        (None, Ok(Scored::Void { reason, result: scoring, too_few_rows })) => {
            ending.too_few_rows = too_few_rows;
            result.scoring = Some(scoring);
            outcome::new(State::Void, reason)
        }
        (None, Ok(Scored::Valid { summary, result: scoring, headline })) => {
            ending.headline = headline;
            result.scoring = Some(scoring);
            outcome::new(State::Succeeded, summary)
        }
    };
    outcome.exit_code = exit_code;
    if let Some(follows) = &run.follows {
        outcome.reason += &format!("; {} after {}", Span::roughly(ms_between(follows.at, began)), follows.what);
    }
    if result.refrozen {
        outcome.reason += "; its rules were frozen again after an earlier result";
    }
    ending.outcome = Ending::with_result(outcome, &result).outcome;
    Ok(ending)
}

fn score_rows(spec: &Spec, run: &RunContext, snapshots: &Snapshots) -> anyhow::Result<Scored> {
    let database = if spec.sql.is_some() { Some(snapshots.open(&run.stop)?) } else { None };
    score(spec, &run.home, &run.out, database.as_deref(), run.period)
}

/// It never runs `run`, which would spend the sealed questions.
fn dry_run(spec: &Spec, run: &RunContext, bench: &mut dyn Bench) -> anyhow::Result<Outcome> {
    rehearse(spec, &run.home)?;
    bench.take_snapshots(false)?;
    let snapshots = bench.snapshots();
    let mut checked = vec!["the hashes match".to_owned()];
    if !snapshots.is_empty() {
        checked.push(format!("took {}", snapshots.in_words()));
    }
    if let Some(text) = &spec.sql {
        let database = snapshots.open(&run.stop)?;
        sql::prepare(&database, text, run.period).map_err(|cause| cause.context("sql"))?;
        checked.push("the SQL is valid".into());
    } else {
        checked.push("the program can start".into());
    }
    if !spec.rehearse.is_empty() {
        let rehearsal = bench.run_on_copies(&spec.rehearse)?;
        if !outcome::succeeded(&rehearsal) {
            return Ok(Outcome { reason: format!("the rehearsal failed: {}", rehearsal.reason), ..rehearsal });
        }
        checked.push("the rehearsal passed".into());
    }
    Ok(outcome::new(State::Succeeded, format!("dry run: {}", checked.join(", "))))
}

/// A result that says when it ran and under which rules, and as yet nothing of its rows.
fn provenance(run: &RunContext, freezes: &[Freeze], began: Timestamp, snapshots: &Snapshots) -> ReadoutResult {
    let frozen = |freeze: &Freeze| Frozen {
        at: freeze.at,
        by: freeze.by.clone(),
        digest: freeze.seal.digest(),
        times: freezes.len(),
    };
    let followed_at = run.follows.as_ref().map(|follows| follows.at);
    ReadoutResult {
        scoring: None,
        followed_at,
        gap_seconds: followed_at.map(|event| ms_between(event, began) as f64 / 1000.0),
        refrozen: freezes.iter().any(|freeze| freeze.after_a_result),
        frozen: freezes.last().map(frozen),
        sources: snapshots.sources(),
    }
}
