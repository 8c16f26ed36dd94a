//! What happened in one seed, in order. The oracle reads nothing else, and printed it is the trace.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use lantern_base::moment::from_ms;
use lantern_base::names::RunId;
use lantern_core::run::Run;
use lantern_host::dispatch::Dispatch;
use lantern_proto::v1::Outcome;

use super::job_file::{File, Files};
use super::operator::Order;
use super::switches::Switch;

pub struct History {
    pub(super) agents: usize,
    /// Each with the true time since the start.
    pub(super) facts: Vec<(i64, Fact)>,
    /// Where the switch files were, which is no part of the history.
    folder: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Bench,
    Agent(usize),
}

pub enum Fact {
    Committed(Box<Commit>),
    /// Work really began.
    Began(Side, Dispatch),
    /// Work really ended, or was turned back by a switch.
    Ended(Dispatch, Outcome),
    /// The agent has committed after being told of that ending.
    Kept(Dispatch),
    /// The agent deleted the dispatch's log and files.
    Discarded(Dispatch),
    Crashed(Side, &'static str),
    ClockStepped(i64),
    Switched {
        agent: usize,
        switch: Switch,
        on: bool,
    },
    /// For the trace and the tally alone: a kind, and its details.
    Note(&'static str, String),
    /// The product gave an error, panicked or never came to rest.
    Broke(String),
    /// Nothing more is going to happen.
    Settled {
        runs: Vec<Run>,
        ledger_fault: Option<String>,
        unsettled: Vec<Dispatch>,
    },
}

/// A batch that reached the ledger: what the engine was given, and the runs as they then stood.
#[derive(Default)]
pub struct Commit {
    pub wall_ms: i64,
    /// It is the first of a new process.
    pub opened: bool,
    /// The job files, if they were read.
    pub loaded: Option<Files>,
    /// The agents that were offline or draining at some point in it.
    pub away: BTreeSet<usize>,
    /// Those that were not refused.
    pub orders: Vec<Order>,
    pub ordered: Vec<RunId>,
    pub cancelled: Vec<RunId>,
    /// Work on the bench.
    pub ended: Vec<Dispatch>,
    pub runs: Vec<Run>,
}

/// How often each kind of thing happened, to show what the seeds exercise.
#[derive(Debug, Default)]
pub struct Tally(pub BTreeMap<String, u64>);

impl Tally {
    pub fn add(&mut self, other: Self) {
        other.0.into_iter().for_each(|(kind, count)| *self.0.entry(kind).or_default() += count);
    }
}

impl History {
    pub(super) fn new(agents: usize, folder: &Path) -> Self {
        Self { agents, facts: Vec::new(), folder: folder.display().to_string() }
    }

    pub fn tally(&self) -> Tally {
        let mut counts = BTreeMap::from([(("histories", ""), 1)]);
        let mut count = |kind, which, times: usize| *counts.entry((kind, which)).or_default() += times as u64;
        for (_, fact) in &self.facts {
            match fact {
                Fact::Committed(commit) => {
                    count("commits", "", 1);
                    count("orders", "", commit.orders.len());
                    count("edits", "", usize::from(commit.loaded.is_some() && !commit.opened));
                }
                Fact::Began(..) => count("attempts", "", 1),
                Fact::Crashed(_, kind) | Fact::Note(kind, _) => count(*kind, "", 1),
                Fact::ClockStepped(step_ms) => count("clock steps ", if *step_ms > 0 { "forward" } else { "back" }, 1),
                Fact::Switched { on: false, .. } => count("switches turned off", "", 1),
                Fact::Settled { runs, .. } => {
                    for run in runs {
                        count("runs", "", 1);
                        count("runs ended as ", run.state.as_str(), 1);
                        count("runs from ", run.detail.origin.as_str(), 1);
                    }
                }
                _ => {}
            }
        }
        Tally(counts.into_iter().map(|((kind, which), count)| (format!("{kind}{which}"), count)).collect())
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.facts
            .iter()
            .try_for_each(|(at_ms, fact)| writeln!(f, "{at_ms:>8} {}", fact.to_string().replace(&self.folder, "")))
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Committed(commit) => commit.fmt(f),
            Self::Began(side, dispatch) => write!(f, "{dispatch} begins on {side:?}"),
            Self::Ended(dispatch, outcome) => {
                write!(f, "{dispatch} ends as {}: {}", outcome.state_word, outcome.reason)
            }
            Self::Kept(dispatch) => write!(f, "{dispatch} has its ending in the journal"),
            Self::Discarded(dispatch) => write!(f, "{dispatch} has its files deleted"),
            Self::Crashed(side, when) => write!(f, "{when}: {side:?}"),
            Self::ClockStepped(step_ms) => write!(f, "the clock steps by {step_ms} ms"),
            Self::Switched { agent, switch, on } => {
                write!(f, "{switch:?} on fly-{agent} goes {}", if *on { "on" } else { "off" })
            }
            Self::Note(kind, details) => write!(f, "{kind}: {details}"),
            Self::Broke(cause) => write!(f, "broke: {cause}"),
            Self::Settled { runs, .. } => write!(f, "at rest, with {} runs", runs.len()),
        }
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MORE: &str = "\n           ";
        write!(f, "{} at {}", if self.opened { "first commit" } else { "commit" }, from_ms(self.wall_ms))?;
        for (index, file) in self.loaded.iter().flatten().enumerate() {
            match file {
                File::Good(job) => write!(f, "{MORE}j{index}: {}", job.toml().trim_end().replace('\n', "; "))?,
                other => write!(f, "{MORE}j{index}: {other:?}")?,
            }
        }
        self.orders.iter().try_for_each(|order| write!(f, "{MORE}{order:?}"))?;
        self.runs.iter().try_for_each(|run| {
            write!(f, "{MORE}{} is {}, attempt {}: {}", run.dispatch(), run.state, run.attempt, run.reason)
        })
    }
}
