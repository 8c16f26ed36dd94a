//! An experiment's work: hold the flag, run the arms, put the flag back, score as a readout does, and act.

use std::ops::ControlFlow;

use lantern_base::outcome;
use lantern_base::state::State;
use lantern_proto::v1::Outcome;
use serde::{Deserialize, Serialize};

use super::calls::Calls;
use super::rows::Joined;
use super::{Arm, ArmRun, ExperimentResult, Spec};
use crate::kind::{Bench, Ending, FlagAfter, Interrupted, Released, RunContext};
use crate::kinds::readout::{self, Concluded, Decision, Judging, Marks, Provenance, Reached, Scored};
use crate::review::Reviewed;
use crate::rows::Source;

/// All that is known once the flag has been let go.
#[derive(Serialize, Deserialize)]
struct Gathered {
    provenance: Provenance,
    arms: Vec<ArmRun>,
    flag: FlagAfter,
}

pub fn perform(spec: &Spec, run: &RunContext, bench: &mut dyn Bench) -> anyhow::Result<Ending> {
    let mut provenance = match readout::begin(run, bench)? {
        ControlFlow::Break(outcome) => return Ok(outcome.into()),
        ControlFlow::Continue(provenance) => provenance,
    };
    readout::check_judges(&spec.readout, bench)?;
    if run.dry_run {
        let outcome = dry_run(spec, run, bench)?;
        return Ok(bench.snapshots().unfinished(outcome));
    }
    bench.take_snapshots(true)?;
    let mut flag = bench.hold_flag(&spec.flag, &spec.values())?;
    let mut calls = Calls {
        spec,
        run,
        bench: &*bench,
        provenance: &provenance,
        arms: Vec::new(),
        exit_code: None,
        too_few_rows: false,
    };
    let made = calls.make_all(&mut *flag);
    let Calls { arms, exit_code, too_few_rows, .. } = calls;
    bench.tell_progress(&format!("putting {} back", spec.flag));
    let Released { broken, flag } = flag.release();
    provenance.ran(bench.snapshots(), exit_code);
    let gathered = Gathered { provenance, arms, flag };
    let outcome = match (broken, made.and_then(|()| Ok(run.stop.check()?))) {
        (None, Ok(())) => return score(spec, gathered, run, bench),
        (Some(broken), _) => broken,
        (None, Err(error)) => match error.downcast_ref() {
            Some(Interrupted(outcome)) => Outcome { reason: format!("{error:#}"), ..outcome.clone() },
            None => outcome::of_error(&error, &run.stop),
        },
    };
    let mut concluded = Concluded::unscored(&gathered.provenance, outcome);
    // The rows of the calls that were made can be read, so a later freeze is one after a result.
    concluded.ending.has_result = !gathered.arms.is_empty();
    concluded.ending.too_few_rows = too_few_rows;
    Ok(ending(spec, gathered, concluded))
}

fn score(spec: &Spec, gathered: Gathered, run: &RunContext, bench: &dyn Bench) -> anyhow::Result<Ending> {
    bench.tell_progress("scoring the rows");
    // Each call's rows have been counted.
    let rules = readout::Spec { expect_rows: None, min_rows: None, ..spec.readout.clone() };
    let joined = Joined::path_in(&run.out);
    let scored = if rules.is_judged() {
        match readout::judge(&rules, Source::File(&joined), &spec.values(), run, bench) {
            Ok(Reached::Review(judging, disputes)) => return judging.hold(&gathered, disputes),
            Ok(Reached::Scored(scored)) => Ok(*scored),
            Err(error) => Err(error),
        }
    } else {
        readout::score_source(&rules, &run.home, &run.out, Source::File(&joined), Marks::Columns)
    };
    Ok(finish(spec, gathered, scored, run, bench))
}

pub fn after_review(spec: &Spec, reviewed: Reviewed, run: &RunContext, bench: &dyn Bench) -> anyhow::Result<Ending> {
    let ((gathered, judging), labels) = reviewed.open::<(Gathered, Judging)>()?;
    Ok(finish(spec, gathered, judging.score(&spec.readout, &labels, run), run, bench))
}

/// From what the rows came to, to the run's end.
fn finish(
    spec: &Spec,
    gathered: Gathered,
    scored: anyhow::Result<Scored>,
    run: &RunContext,
    bench: &dyn Bench,
) -> Ending {
    let mut concluded = readout::conclude(&gathered.provenance, scored, run, bench);
    let winner = match concluded.decision() {
        Some(Decision::Keep) => Some(Arm::Treated),
        Some(Decision::Revert) => Some(Arm::Control),
        Some(Decision::Inconclusive) | None => None,
    };
    if spec.readout.act
        && gathered.flag.is_sound()
        && let Some(arm) = winner
        && let Some(last) = gathered.arms.last()
    {
        let value = spec.value(arm);
        bench.tell_progress(&format!("leaving {} at {value}", spec.flag));
        let why = format!("the {} arm won in {}", arm.as_str(), run.job);
        concluded.acted(bench.leave_flag_at(&spec.flag, value, &last.change, &why));
    }
    ending(spec, gathered, concluded)
}

fn ending(spec: &Spec, Gathered { arms, flag, .. }: Gathered, mut concluded: Concluded) -> Ending {
    let has_acted = concluded.result.change.is_some();
    let outcome = &mut concluded.ending.outcome;
    match flag {
        FlagAfter::Back => {}
        FlagAfter::NotBackYet if has_acted => {}
        FlagAfter::NotBackYet => {
            outcome.reason += &format!("; {} is not known to be back yet, and its agent sees to that", spec.flag);
        }
        FlagAfter::Unhealthy(cause) => outcome::spoil(outcome, &format!("with {} put back, {cause}", spec.flag)),
    }
    concluded.into_ending(|readout| ExperimentResult { readout, flag: spec.flag.to_string(), arms })
}

/// It sets no flag, and never runs `run`.
fn dry_run(spec: &Spec, run: &RunContext, bench: &mut dyn Bench) -> anyhow::Result<Outcome> {
    let holder = bench.could_hold_flag(&spec.flag, &spec.values())?;
    let mut outcome = readout::dry_run(&spec.readout, run, bench)?;
    if outcome::state(&outcome) == State::Succeeded {
        let [control, treated] = spec.values();
        outcome.reason += &format!(", {} can be set to {control} and to {treated}", spec.flag);
        if let Some(holder) = holder {
            outcome.reason += &format!(" once the run {holder} has let it go");
        }
    }
    Ok(outcome)
}
