//! A readout's work: check the frozen rules, take a snapshot, run, score, check the rules again, and act.

use std::ops::ControlFlow;

use lantern_base::outcome;
use lantern_base::state::State;
use lantern_proto::v1::Outcome;

use super::Spec;
use super::judging::{self, Judging, Reached};
use super::rehearse::rehearse;
use super::result::Decision;
use super::score::{Scored, score};
use super::steps::{self, Provenance};
use crate::kind::{Bench, Ending, RunContext};
use crate::review::Reviewed;
use crate::rows::{self, Source};
use crate::sql;

pub fn perform(spec: &Spec, run: &RunContext, bench: &mut dyn Bench) -> anyhow::Result<Ending> {
    let mut provenance = match steps::begin(run, bench)? {
        ControlFlow::Break(outcome) => return Ok(outcome.into()),
        ControlFlow::Continue(provenance) => provenance,
    };
    judging::check_judges(spec, bench)?;
    if run.dry_run {
        let outcome = dry_run(spec, run, bench)?;
        return Ok(bench.snapshots().unfinished(outcome));
    }
    bench.take_snapshots(true)?;
    let program = if spec.run.is_empty() { None } else { Some(bench.run_on_copies(&spec.run)?) };
    provenance.ran(bench.snapshots(), program.as_ref().and_then(|program| program.exit_code));
    let reached = match program {
        Some(program) if !outcome::succeeded(&program) => Err(anyhow::Error::msg(program.reason)),
        _ => score_rows(spec, run, bench),
    };
    let scored = match reached {
        Ok(Reached::Review(judging, disputes)) => return judging.hold(&provenance, disputes),
        Ok(Reached::Scored(scored)) => Ok(*scored),
        Err(error) => Err(error),
    };
    Ok(finish(spec, &provenance, scored, run, bench))
}

pub fn after_review(spec: &Spec, reviewed: Reviewed, run: &RunContext, bench: &dyn Bench) -> anyhow::Result<Ending> {
    let ((provenance, judging), labels) = reviewed.open::<(Provenance, Judging)>()?;
    Ok(finish(spec, &provenance, judging.score(spec, &labels, run), run, bench))
}

/// From what the rows came to, to the run's end.
fn finish(
    spec: &Spec,
    provenance: &Provenance,
    scored: anyhow::Result<Scored>,
    run: &RunContext,
    bench: &dyn Bench,
) -> Ending {
    let mut concluded = steps::conclude(provenance, scored, run, bench);
    if spec.act && concluded.decision() == Some(Decision::Revert) {
        concluded.acted(bench.undo_followed(&format!("the readout {} decided to revert", run.job)));
    }
    concluded.into_ending(|result| result)
}

fn score_rows(spec: &Spec, run: &RunContext, bench: &dyn Bench) -> anyhow::Result<Reached> {
    let database = if spec.sql.is_some() { Some(bench.snapshots().open(&run.stop)?) } else { None };
    if !spec.is_judged() {
        return score(spec, &run.home, &run.out, database.as_deref(), run.period).map(Reached::from);
    }
    match spec.sql.as_deref().zip(database.as_deref()) {
        Some((text, connection)) => {
            judging::judge(spec, Source::Query { connection, text, period: run.period }, &[], run, bench)
        }
        None => judging::judge(spec, Source::File(&rows::written_in(&run.out)?), &[], run, bench),
    }
}

/// It never runs `run`, which would spend the sealed questions.
pub fn dry_run(spec: &Spec, run: &RunContext, bench: &mut dyn Bench) -> anyhow::Result<Outcome> {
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
