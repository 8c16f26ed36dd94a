//! Judges a history by the promises. It shares no code with the planner: due times are arithmetic, and
//! what ran is known from the simulated machines, not from the ledger.

mod attempts;
mod dues;
mod policies;
mod schedule;

use std::collections::BTreeMap;
use std::fmt;

use lantern_base::names::RunId;
use lantern_core::run::Run;

use super::history::{Commit, Fact, History};
use attempts::Attempts;
use dues::Dues;
use schedule::Schedule;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// Each due time has one run, made on time, and each run has a due time or an order.
    OneRunPerDueTime,
    /// An attempt is stored before it starts, starts once, and follows another only under `retries`.
    AtMostOnce,
    /// The ledger gets each result that was kept, has no other, and never changes a finished run.
    ResultsKept,
    NeverEarly,
    SwitchWins,
    Overlap,
    /// Windows, deadlines, pauses, cancels and order hold, and nothing is skipped without a cause.
    Policy,
    LedgerVerifies,
    AllWorkEnds,
    /// The product gives no error and does not panic.
    NoError,
}

#[derive(Debug, Clone)]
pub struct Violation {
    pub rule: Rule,
    /// Where to look in the trace.
    pub at_ms: i64,
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {}: {}", self.rule, self.at_ms, self.what)
    }
}

#[derive(Default)]
struct Findings {
    now_ms: i64,
    violations: Vec<Violation>,
}

impl Findings {
    fn require(&mut self, rule: Rule, holds: bool, otherwise: fmt::Arguments<'_>) {
        if !holds {
            self.violations.push(Violation { rule, at_ms: self.now_ms, what: otherwise.to_string() });
        }
    }
}

/// A commit, beside how things stood before it.
struct Step<'a, 'h> {
    commit: &'h Commit,
    /// The coordinator was down, or its clock stepped, since the commit before.
    disturbed: bool,
    /// The clock has leapt ahead at some time, so one-off jobs may be held back.
    doubted: bool,
    before: &'a Schedule<'h>,
    after: &'a Schedule<'h>,
    /// Every run, as it stood before.
    earlier: &'a BTreeMap<&'h RunId, &'h Run>,
}

pub fn judge(history: &History) -> Vec<Violation> {
    let mut found = Findings::default();
    let mut attempts = Attempts::default();
    let mut dues = Dues::default();
    let mut schedule = Schedule::new(history.agents);
    let mut runs = BTreeMap::new();
    let mut open = BTreeMap::new();
    let mut clock_stepped = false;
    let mut doubted = false;
    for (at_ms, fact) in &history.facts {
        found.now_ms = *at_ms;
        attempts.observe(fact, &mut found);
        match fact {
            Fact::ClockStepped(step_ms) => {
                clock_stepped = true;
                doubted |= *step_ms > lantern_base::doubt::SLACK.ms();
            }
            Fact::Committed(commit) => {
                let after = schedule.after(commit);
                let disturbed = std::mem::take(&mut clock_stepped) || commit.opened;
                let step = Step { commit, disturbed, doubted, before: &schedule, after: &after, earlier: &runs };
                dues.commit(&step, &mut found);
                attempts.commit(&step, &mut found);
                policies::check(&step, &open, &dues, &attempts, &mut found);
                schedule = after;
                for run in &commit.runs {
                    runs.insert(&run.id, run);
                    open.remove(&run.id);
                    open.extend((!run.state.has_ended()).then_some((&run.id, run)));
                }
            }
            Fact::Broke(cause) => found.require(Rule::NoError, false, format_args!("{cause}")),
            Fact::Settled { runs: stored, ledger_fault, unsettled } => {
                found.require(Rule::LedgerVerifies, ledger_fault.is_none(), format_args!("{ledger_fault:?}"));
                let as_told = stored.len() == runs.len() && stored.iter().all(|run| runs.get(&run.id) == Some(&run));
                found.require(
                    Rule::LedgerVerifies,
                    as_told,
                    format_args!("the ledger's runs are not those that its commits told of"),
                );
                found.require(
                    Rule::AllWorkEnds,
                    open.is_empty(),
                    format_args!("these never ended: {:?}", open.keys().take(3).collect::<Vec<_>>()),
                );
                found.require(
                    Rule::AllWorkEnds,
                    unsettled.is_empty(),
                    format_args!("these were never acknowledged: {unsettled:?}"),
                );
                dues.settle(&mut found);
                attempts.settle(&runs, &mut found);
            }
            _ => {}
        }
    }
    found.violations
}
