//! The steps before and after the rows, which a readout and an experiment share.

use std::ops::ControlFlow;

use lantern_base::moment::{self, ms_between};
use lantern_base::outcome;
use lantern_base::span::Span;
use lantern_base::state::State;
use lantern_proto::v1::Outcome;
use serde::{Deserialize, Serialize};

use super::result::{Decision, Frozen, ReadoutResult};
use super::score::Scored;
use crate::freeze::Freeze;
use crate::kind::{Acted, Bench, Ending, FollowedChange, RunContext, Snapshots, TypedResult};

/// When a run ran and under which rules.
#[derive(Serialize, Deserialize)]
pub struct Provenance {
    /// It has nothing of the rows.
    result: ReadoutResult,
    exit_code: Option<i32>,
    /// How its reason ends.
    remarks: String,
}

/// An ending whose result has yet to be put into it.
pub struct Concluded {
    pub ending: Ending,
    pub result: ReadoutResult,
}

/// Breaks with the outcome of a run that must not spend its questions.
pub fn begin(run: &RunContext, bench: &dyn Bench) -> anyhow::Result<ControlFlow<Outcome, Provenance>> {
    let began = moment::now();
    let followed = bench.followed_change()?;
    if !run.dry_run
        && let Some(undone) = followed.as_ref().and_then(undoing)
    {
        return Ok(ControlFlow::Break(outcome::new(
            State::Skipped,
            format!("{undone}, so there is nothing to measure"),
        )));
    }
    let freezes = bench.freezes()?;
    if let Some(reason) = bench.unfrozen(&freezes) {
        return Ok(ControlFlow::Break(outcome::new(State::Void, reason)));
    }
    let frozen = |freeze: &Freeze| Frozen {
        at: freeze.at,
        by: freeze.by.clone(),
        digest: freeze.seal.digest(),
        times: freezes.len(),
    };
    let followed_at = run.follows.as_ref().map(|follows| follows.at);
    let result = ReadoutResult {
        scoring: None,
        followed_at,
        followed_change: followed.map(|followed| followed.id),
        gap_seconds: followed_at.map(|event| ms_between(event, began) as f64 / 1000.0),
        change: None,
        refrozen: freezes.iter().any(|freeze| freeze.after_a_result),
        frozen: freezes.last().map(frozen),
        sources: bench.snapshots().sources(),
    };
    let mut remarks = String::new();
    if let Some(follows) = &run.follows {
        remarks += &format!("; {} after {}", Span::roughly(ms_between(follows.at, began)), follows.what);
    }
    if result.refrozen {
        remarks += "; its rules were frozen again after an earlier result";
    }
    Ok(ControlFlow::Continue(Provenance { result, exit_code: None, remarks }))
}

impl Provenance {
    /// Adds what is known once the snapshots are taken and the program has ended.
    pub fn ran(&mut self, snapshots: &Snapshots, exit_code: Option<i32>) {
        self.result.sources = snapshots.sources();
        self.exit_code = exit_code;
    }

    /// Why the run is void, if its rules are no longer those of the freeze that it began under.
    pub fn rules_changed(&self, bench: &dyn Bench) -> anyhow::Result<Option<String>> {
        let mut freezes = bench.freezes()?;
        freezes.truncate(self.result.frozen.as_ref().map_or(0, |frozen| frozen.times));
        Ok(bench.unfrozen_since(&freezes).map(|changed| format!("its rules changed while it ran: {changed}")))
    }

    fn spoiled(&self, bench: &dyn Bench) -> anyhow::Result<Option<String>> {
        let undone = bench.followed_change()?.as_ref().and_then(undoing);
        Ok(self.rules_changed(bench)?.or(undone.map(|undone| format!("{undone} while it ran"))))
    }
}

fn undoing(followed: &FollowedChange) -> Option<String> {
    let how = match (&followed.undone_by, &followed.replaced_by) {
        (Some(by), _) => format!("undone by {by}"),
        (None, Some(by)) => format!("undone by the later set {by}"),
        (None, None) => return None,
    };
    Some(format!("the change {} that it follows was {how}", followed.id))
}

/// Checks that the rules still stand, and makes an ending of what the rows came to.
pub fn conclude(
    provenance: &Provenance,
    scored: anyhow::Result<Scored>,
    run: &RunContext,
    bench: &dyn Bench,
) -> Concluded {
    let mut ending = Ending { has_result: scored.is_ok(), ..Ending::default() };
    let mut scoring = None;
    let outcome = match (provenance.spoiled(bench), scored) {
        (Ok(Some(reason)), _) => outcome::new(State::Void, reason),
        (Err(error), _) | (Ok(None), Err(error)) => outcome::of_error(&error, &run.stop),
        (Ok(None), Ok(Scored::Void { reason, result, too_few_rows })) => {
            ending.too_few_rows = too_few_rows;
            scoring = Some(result);
            outcome::new(State::Void, reason)
        }
        (Ok(None), Ok(Scored::Valid { summary, result, headline })) => {
            ending.headline = headline;
            scoring = Some(result);
            outcome::new(State::Succeeded, summary)
        }
    };
    let unscored = Concluded::unscored(provenance, outcome);
    Concluded {
        ending: Ending { outcome: unscored.ending.outcome, ..ending },
        result: ReadoutResult { scoring, ..unscored.result },
    }
}

impl Concluded {
    pub fn unscored(provenance: &Provenance, mut outcome: Outcome) -> Self {
        outcome.exit_code = provenance.exit_code;
        outcome.reason += &provenance.remarks;
        Self { ending: outcome.into(), result: provenance.result.clone() }
    }

    /// Only a valid result has one.
    pub fn decision(&self) -> Option<Decision> {
        self.result.scoring.as_ref()?.decision
    }

    /// A decision that could not be carried out fails the run, so that the operator hears of it. The score stands.
    pub fn acted(&mut self, acted: anyhow::Result<Acted>) {
        let outcome = &mut self.ending.outcome;
        match acted {
            Ok(Acted::Made { change, outcome: told }) => {
                outcome.reason += &format!("; acted on by the change {change}: {told}");
                self.result.change = Some(change);
            }
            Ok(Acted::GaveWay(why)) => outcome.reason += &format!("; not acted on: {why}"),
            Err(cause) => outcome::spoil(outcome, &format!("it could not be acted on: {cause:#}")),
        }
    }

    pub fn into_ending<R: TypedResult>(self, whole: impl FnOnce(ReadoutResult) -> R) -> Ending {
        let outcome = Ending::with_result(self.ending.outcome, &whole(self.result)).outcome;
        Ending { outcome, ..self.ending }
    }
}
