//! What really ran, held against the ledger: once each, in its place, under its switches, with its result kept.

use std::collections::{BTreeMap, BTreeSet};

use lantern_base::names::RunId;
use lantern_base::outcome;
use lantern_base::state::State;
use lantern_core::run::Run;
use lantern_host::dispatch::Dispatch;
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
    dispatches: BTreeMap<Dispatch, Sending<'h>>,
    /// The work that is going on now.
    working: BTreeSet<&'h Dispatch>,
    /// The switches that are off, and since when.
    off: BTreeMap<(usize, Switch), i64>,
    crashes: BTreeMap<Side, u32>,
    /// The most attempts that any definition of a job has allowed a run.
    allowed: BTreeMap<usize, u32>,
}

/// A dispatch that the ledger has shown as running.
struct Sending<'h> {
    run: &'h Run,
    /// Its position among all dispatches.
    order: usize,
    side: Side,
    alone: bool,
    crashes_before: u32,
    began: bool,
    ending: Option<&'h Outcome>,
    /// Its ending is on the disk of the side that ran it.
    kept: bool,
    /// The run, as the ledger had it when this dispatch was over.
    concluded: Option<&'h Run>,
}

impl<'h> Attempts<'h> {
    pub fn observe(&mut self, fact: &'h Fact, found: &mut Findings) {
        for dispatch in &self.working {
            let stopped = self
                .off_since_ms(&self.dispatches[*dispatch])
                .is_none_or(|since_ms| found.now_ms - since_ms <= SWITCH_STOPS_WITHIN_MS);
            found.require(
                Rule::SwitchWins,
                stopped,
                format_args!("{dispatch} ran on for over a second with its switch off"),
            );
        }
        match fact {
            Fact::Began(side, dispatch) => self.began(*side, dispatch, found),
            Fact::Ended(dispatch, outcome) => {
                self.working.remove(dispatch);
                self.dispatches.get_mut(dispatch).into_iter().for_each(|sending| sending.ending = Some(outcome));
            }
            Fact::Kept(dispatch) => self.keep(dispatch),
            Fact::Discarded(dispatch) => {
                let concluded = self.dispatches.get(dispatch).is_some_and(|sending| sending.concluded.is_some());
                found.require(
                    Rule::ResultsKept,
                    concluded,
                    format_args!("{dispatch} was discarded before the ledger had its ending"),
                );
            }
            Fact::Crashed(side, _) => {
                *self.crashes.entry(*side).or_default() += 1;
                self.working.retain(|dispatch| self.dispatches[*dispatch].side != *side);
            }
            Fact::Switched { agent, switch, on: true } => drop(self.off.remove(&(*agent, *switch))),
            Fact::Switched { agent, switch, on: false } => {
                self.off.entry((*agent, *switch)).or_insert(found.now_ms);
            }
            _ => {}
        }
    }

    pub fn commit(&mut self, step: &Step<'_, 'h>, found: &mut Findings) {
        step.commit.ended.iter().for_each(|dispatch| self.keep(dispatch));
        for (index, job) in step.after.jobs.iter().enumerate().filter_map(|(index, job)| Some((index, (*job)?))) {
            let allowed = self.allowed.entry(index).or_default();
            *allowed = (1 + job.retries + if job.host == Host::Audit { RESTARTS } else { 0 }).max(*allowed);
        }
        for run in &step.commit.runs {
            let earlier = step.earlier.get(&run.id);
            let was_over = earlier.is_some_and(|earlier| earlier.state.has_ended() && earlier.attempt > 0);
            found.require(Rule::ResultsKept, !was_over, format_args!("{} changed after it had run and ended", run.id));
            if let Some(earlier) = earlier.filter(|earlier| earlier.state == State::Running)
                && (run.state != State::Running || run.detail.dispatch != earlier.detail.dispatch)
            {
                self.conclude(&earlier.dispatch(), run, found);
            }
            if run.state == State::Running && !self.dispatches.contains_key(&run.dispatch()) {
                self.sending(step, run, found);
            }
        }
    }

    /// Whether a switch turned the run's last dispatch back.
    pub fn was_held(&self, run: &Run) -> bool {
        self.dispatches
            .get(&run.dispatch())
            .and_then(|sending| sending.ending)
            .is_some_and(|ending| outcome::state(ending) == State::Waiting)
    }

    pub fn settle(&self, runs: &BTreeMap<&RunId, &Run>, found: &mut Findings) {
        found.require(Rule::AllWorkEnds, self.working.is_empty(), format_args!("these still work: {:?}", self.working));
        for (id, run) in runs {
            let began = self.dispatches_of(id).filter(|sending| sending.began).count();
            let counted = began <= run.attempt as usize && run.attempt <= self.allowed[&index_of(&run.job)];
            found.require(
                Rule::AtMostOnce,
                counted,
                format_args!("{id} began {began} times, and is at attempt {}", run.attempt),
            );
            // A success that a crash kept out of the journal may have been reported first, or may be lost.
            let counts = |sending: &Sending<'_>| sending.kept || run.state == State::Succeeded;
            let succeeded = self.dispatches_of(id).any(|sending| counts(sending) && sending.succeeded());
            let agrees = succeeded == (run.state == State::Succeeded);
            found.require(
                Rule::ResultsKept,
                agrees,
                format_args!("{id} is {}, but whether it succeeded is {succeeded}", run.state),
            );
        }
    }

    fn keep(&mut self, dispatch: &Dispatch) {
        self.dispatches.get_mut(dispatch).into_iter().for_each(|sending| sending.kept = true);
    }

    fn dispatches_of(&self, run: &RunId) -> impl Iterator<Item = &Sending<'h>> {
        let dispatch = |number| Dispatch { run: run.clone(), number };
        self.dispatches.range(dispatch(0)..=dispatch(u32::MAX)).map(|(_, sending)| sending)
    }

    fn sending(&mut self, step: &Step<'_, 'h>, run: &'h Run, found: &mut Findings) {
        let side = run.detail.sent_to.as_ref().map_or(Side::Bench, |(agent, _)| Side::Agent(index_of(agent)));
        let member = run.detail.member.as_deref().map(index_of);
        let in_place = step.definitions(run).any(|job| match job.host {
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
        let order = self.dispatches.len();
        let crashes_before = self.crashes.get(&side).copied().unwrap_or(0);
        self.dispatches.insert(
            run.dispatch(),
            Sending {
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

    fn began(&mut self, side: Side, dispatch: &'h Dispatch, found: &mut Findings) {
        let Some(sending) = self.dispatches.get(dispatch).filter(|sending| sending.side == side) else {
            return found.require(
                Rule::AtMostOnce,
                false,
                format_args!("{dispatch} began on {side:?}, and the ledger does not say so"),
            );
        };
        found.require(Rule::AtMostOnce, !sending.began, format_args!("{dispatch} began twice"));
        found.require(
            Rule::AtMostOnce,
            sending.concluded.is_none(),
            format_args!("{dispatch} began after the ledger had closed it"),
        );
        let done = self.dispatches_of(&dispatch.run).any(|sending| sending.kept && sending.succeeded());
        found.require(Rule::AtMostOnce, !done, format_args!("{dispatch} began after its run had succeeded"));
        found.require(
            Rule::SwitchWins,
            self.off_since_ms(sending).is_none(),
            format_args!("{dispatch} began with its switch off"),
        );
        for other in self.working.iter().map(|other| &self.dispatches[*other]) {
            found.require(
                Rule::AtMostOnce,
                other.run.id != dispatch.run,
                format_args!("{dispatch} began beside another copy"),
            );
            let same_lane =
                (&other.run.job, &other.run.detail.member) == (&sending.run.job, &sending.run.detail.member);
            let later = if other.order > sending.order { other } else { sending };
            let clash = same_lane && later.alone && !other.run.detail.dry_run && !sending.run.detail.dry_run;
            found.require(Rule::Overlap, !clash, format_args!("{dispatch} began while {} was running", other.run.id));
        }
        self.dispatches.get_mut(dispatch).into_iter().for_each(|sending| sending.began = true);
        self.working.insert(dispatch);
    }

    fn conclude(&mut self, dispatch: &Dispatch, run: &'h Run, found: &mut Findings) {
        found.require(
            Rule::AtMostOnce,
            !self.working.contains(dispatch),
            format_args!("the ledger closed {dispatch} while it was working"),
        );
        let Some(sending) = self.dispatches.get_mut(dispatch) else { return };
        sending.concluded = Some(run);
        let crashed = self.crashes.get(&sending.side).is_some_and(|crashes| *crashes > sending.crashes_before);
        let kept_ending = if sending.kept && sending.began { sending.ending } else { None };
        match kept_ending {
            Some(ending) => {
                let ended_as = outcome::state(ending);
                let may_repeat = matches!(ended_as, State::Failed | State::TimedOut);
                let agrees =
                    run.state == ended_as || (may_repeat && matches!(run.state, State::Waiting | State::Cancelled));
                let whole = agrees && run.result == ending.result_json;
                found.require(
                    Rule::ResultsKept,
                    whole,
                    format_args!("{dispatch} ended as {ended_as}, but is {} with {:?}", run.state, run.result),
                );
            }
            None => {
                let has_cause = crashed
                    || (!sending.began
                        && run.attempt <= sending.run.attempt
                        && (run.state != State::Lost || run.attempt < sending.run.attempt));
                found.require(
                    Rule::ResultsKept,
                    has_cause,
                    format_args!("{dispatch} is {}, though its side never crashed", run.state),
                );
            }
        }
    }

    fn off_since_ms(&self, sending: &Sending<'_>) -> Option<i64> {
        let applies = |agent: usize, switch: Switch| {
            sending.side == Side::Agent(agent) && switch.covers(index_of(&sending.run.job))
        };
        self.off.iter().filter(|((agent, switch), _)| applies(*agent, *switch)).map(|(_, since_ms)| *since_ms).min()
    }
}

impl Sending<'_> {
    fn succeeded(&self) -> bool {
        self.ending.is_some_and(|ending| outcome::state(ending) == State::Succeeded)
    }
}
