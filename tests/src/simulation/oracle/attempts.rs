//! What really ran, held against the ledger: once each, in its place, under its switches, with its result kept.

use std::collections::{BTreeMap, BTreeSet};

use lantern::run::Run;
use lantern_base::names::RunId;
use lantern_base::state::State;
use lantern_host::turn::Turn;
use lantern_jobs::job::Overlap;
use lantern_proto::v1::Outcome;

use super::{Findings, Rule, Step};
use crate::simulation::history::{Fact, Side};
use crate::simulation::job_file::{Host, index_of};
use crate::simulation::switches::Switch;

const SWITCH_STOPS_WITHIN_MS: i64 = 1000;
/// How often an audit may start again by itself.
const RESTARTS: u32 = 5;

#[derive(Default)]
pub struct Attempts<'h> {
    turns: BTreeMap<Turn, Dispatch<'h>>,
    /// The work that is going on now.
    working: BTreeSet<&'h Turn>,
    /// The switches that are off, and since when.
    off: BTreeMap<(usize, Switch), i64>,
    crashes: BTreeMap<Side, u32>,
    /// The most attempts that any definition of a job has allowed a run.
    allowed: BTreeMap<usize, u32>,
}

/// A turn that the ledger has shown as running.
struct Dispatch<'h> {
    run: &'h Run,
    /// Its place among all dispatches.
    order: usize,
    side: Side,
    alone: bool,
    crashes_before: u32,
    began: bool,
    ending: Option<&'h Outcome>,
    /// Its ending is on the disk of the side that ran it.
    kept: bool,
    /// The run, as the ledger had it when this turn was over.
    concluded: Option<&'h Run>,
}

impl<'h> Attempts<'h> {
    pub fn observe(&mut self, fact: &'h Fact, found: &mut Findings) {
        for turn in &self.working {
            let stopped = self
                .off_since_ms(&self.turns[*turn])
                .is_none_or(|since_ms| found.now_ms - since_ms <= SWITCH_STOPS_WITHIN_MS);
            found.require(
                Rule::SwitchWins,
                stopped,
                format_args!("{turn} ran on for over a second with its switch off"),
            );
        }
        match fact {
            Fact::Began(side, turn) => self.began(*side, turn, found),
            Fact::Ended(turn, outcome) => {
                self.working.remove(turn);
                self.turns.get_mut(turn).into_iter().for_each(|dispatch| dispatch.ending = Some(outcome));
            }
            Fact::Kept(turn) => self.keep(turn),
            Fact::Discarded(turn) => {
                let concluded = self.turns.get(turn).is_some_and(|dispatch| dispatch.concluded.is_some());
                found.require(
                    Rule::ResultsKept,
                    concluded,
                    format_args!("{turn} was discarded before the ledger had its ending"),
                );
            }
            Fact::Crashed(side, _) => {
                *self.crashes.entry(*side).or_default() += 1;
                self.working.retain(|turn| self.turns[*turn].side != *side);
            }
            Fact::Switched { agent, switch, on: true } => drop(self.off.remove(&(*agent, *switch))),
            Fact::Switched { agent, switch, on: false } => {
                self.off.entry((*agent, *switch)).or_insert(found.now_ms);
            }
            _ => {}
        }
    }

    pub fn commit(&mut self, step: &Step<'_, 'h>, found: &mut Findings) {
        step.commit.ended.iter().for_each(|turn| self.keep(turn));
        for (index, job) in step.after.jobs.iter().enumerate().filter_map(|(index, job)| Some((index, (*job)?))) {
            let allowed = self.allowed.entry(index).or_default();
            *allowed = (1 + job.retries + if job.place == Host::Audit { RESTARTS } else { 0 }).max(*allowed);
        }
        for run in &step.commit.runs {
            let earlier = step.earlier.get(&run.id);
            let was_over = earlier.is_some_and(|earlier| earlier.state.has_ended() && earlier.attempt > 0);
            found.require(Rule::ResultsKept, !was_over, format_args!("{} changed after it had run and ended", run.id));
            if let Some(earlier) = earlier.filter(|earlier| earlier.state == State::Running)
                && (run.state != State::Running || run.detail.turn != earlier.detail.turn)
            {
                self.conclude(&earlier.turn(), run, found);
            }
            if run.state == State::Running && !self.turns.contains_key(&run.turn()) {
                self.dispatch(step, run, found);
            }
        }
    }

    /// Whether a switch turned the run's last turn back.
    pub fn was_held(&self, run: &Run) -> bool {
        self.turns
            .get(&run.turn())
            .and_then(|dispatch| dispatch.ending)
            .is_some_and(|ending| ending.state == State::Waiting.as_str())
    }

    pub fn settle(&self, runs: &BTreeMap<&RunId, &Run>, found: &mut Findings) {
        found.require(Rule::AllWorkEnds, self.working.is_empty(), format_args!("these still work: {:?}", self.working));
        for (id, run) in runs {
            let began = self.turns_of(id).filter(|dispatch| dispatch.began).count();
            let counted = began <= run.attempt as usize && run.attempt <= self.allowed[&index_of(&run.job)];
            found.require(
                Rule::AtMostOnce,
                counted,
                format_args!("{id} began {began} times, and is at attempt {}", run.attempt),
            );
            // A success that a crash kept out of the journal may have been reported first, or may be lost.
            let counts = |dispatch: &Dispatch<'_>| dispatch.kept || run.state == State::Succeeded;
            let succeeded = self.turns_of(id).any(|dispatch| counts(dispatch) && dispatch.succeeded());
            let agrees = succeeded == (run.state == State::Succeeded);
            found.require(
                Rule::ResultsKept,
                agrees,
                format_args!("{id} is {}, but whether it succeeded is {succeeded}", run.state),
            );
        }
    }

    fn keep(&mut self, turn: &Turn) {
        self.turns.get_mut(turn).into_iter().for_each(|dispatch| dispatch.kept = true);
    }

    fn turns_of(&self, run: &RunId) -> impl Iterator<Item = &Dispatch<'h>> {
        let turn = |number| Turn { run: run.clone(), number };
        self.turns.range(turn(0)..=turn(u32::MAX)).map(|(_, dispatch)| dispatch)
    }

    fn dispatch(&mut self, step: &Step<'_, 'h>, run: &'h Run, found: &mut Findings) {
        let side = run.detail.sent_to.as_ref().map_or(Side::Bench, |(agent, _)| Side::Agent(index_of(agent)));
        let member = run.detail.member.as_deref().map(index_of);
        let in_place = step.definitions(run).any(|job| match job.place {
            Host::Bench | Host::Audit => side == Side::Bench && member.is_none(),
            Host::Agent(agent) => side == Side::Agent(agent) && member.is_none(),
            Host::Group => member.map(Side::Agent) == Some(side),
        });
        found.require(
            Rule::Policy,
            in_place,
            format_args!("{} was sent to {side:?}, where its job does not run", run.id),
        );
        let alone = step.definitions(run).all(|job| job.overlap != Overlap::Allow);
        let (order, crashes_before) = (self.turns.len(), self.crashes.get(&side).copied().unwrap_or(0));
        self.turns.insert(
            run.turn(),
            Dispatch {
                run,
                order,
                side,
                alone,
                crashes_before,
                began: false,
                ending: None,
                kept: false,
                concluded: None,
            },
        );
    }

    fn began(&mut self, side: Side, turn: &'h Turn, found: &mut Findings) {
        let Some(dispatch) = self.turns.get(turn).filter(|dispatch| dispatch.side == side) else {
            return found.require(
                Rule::AtMostOnce,
                false,
                format_args!("{turn} began on {side:?}, and the ledger does not say so"),
            );
        };
        found.require(Rule::AtMostOnce, !dispatch.began, format_args!("{turn} began twice"));
        found.require(
            Rule::AtMostOnce,
            dispatch.concluded.is_none(),
            format_args!("{turn} began after the ledger had closed it"),
        );
        let done = self.turns_of(&turn.run).any(|dispatch| dispatch.kept && dispatch.succeeded());
        found.require(Rule::AtMostOnce, !done, format_args!("{turn} began after its run had succeeded"));
        found.require(
            Rule::SwitchWins,
            self.off_since_ms(dispatch).is_none(),
            format_args!("{turn} began with its switch off"),
        );
        for other in self.working.iter().map(|other| &self.turns[*other]) {
            found.require(Rule::AtMostOnce, other.run.id != turn.run, format_args!("{turn} began beside another copy"));
            let same_lane =
                (&other.run.job, &other.run.detail.member) == (&dispatch.run.job, &dispatch.run.detail.member);
            let later = if other.order > dispatch.order { other } else { dispatch };
            let clash = same_lane && later.alone && !other.run.detail.dry_run && !dispatch.run.detail.dry_run;
            found.require(Rule::Overlap, !clash, format_args!("{turn} began while {} was running", other.run.id));
        }
        self.turns.get_mut(turn).into_iter().for_each(|dispatch| dispatch.began = true);
        self.working.insert(turn);
    }

    fn conclude(&mut self, turn: &Turn, run: &'h Run, found: &mut Findings) {
        found.require(
            Rule::AtMostOnce,
            !self.working.contains(turn),
            format_args!("the ledger closed {turn} while it was working"),
        );
        let Some(dispatch) = self.turns.get_mut(turn) else { return };
        dispatch.concluded = Some(run);
        let crashed = self.crashes.get(&dispatch.side).is_some_and(|crashes| *crashes > dispatch.crashes_before);
        match dispatch.ending.filter(|_| dispatch.kept && dispatch.began) {
            Some(ending) => {
                let may_repeat = [State::Failed, State::TimedOut].iter().any(|state| state.as_str() == ending.state);
                let agrees = run.state.as_str() == ending.state
                    || (may_repeat && matches!(run.state, State::Waiting | State::Cancelled));
                let whole = agrees && run.result == ending.result_json;
                found.require(
                    Rule::ResultsKept,
                    whole,
                    format_args!("{turn} ended as {}, but is {} with {:?}", ending.state, run.state, run.result),
                );
            }
            None => {
                let has_cause = crashed
                    || (!dispatch.began
                        && run.attempt <= dispatch.run.attempt
                        && (run.state != State::Lost || run.attempt < dispatch.run.attempt));
                found.require(
                    Rule::ResultsKept,
                    has_cause,
                    format_args!("{turn} is {}, though its side never crashed", run.state),
                );
            }
        }
    }

    fn off_since_ms(&self, dispatch: &Dispatch<'_>) -> Option<i64> {
        let applies = |agent: usize, switch: Switch| {
            dispatch.side == Side::Agent(agent) && switch.covers(index_of(&dispatch.run.job))
        };
        self.off.iter().filter(|((agent, switch), _)| applies(*agent, *switch)).map(|(_, since_ms)| *since_ms).min()
    }
}

impl Dispatch<'_> {
    fn succeeded(&self) -> bool {
        self.ending.is_some_and(|ending| ending.state == State::Succeeded.as_str())
    }
}
