//! The coordinator's core. It is given the time and an event, writes the ledger, and says what to do
//! and when to wake it. It has no clock, socket or process, so a simulation can drive it.
//!
//! An error from any method but a [`Refusal`] means that the ledger could not be written. The engine
//! is then out of step with it, and must be opened afresh.

mod agents;
mod alerts;
mod changes;
mod clock;
mod definitions;
mod dispatch;
mod endings;
mod enrolment;
mod orders;
mod purge;
mod schedule;
mod sealed;
mod status;
mod warnings;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use lantern_base::names::{ChangeId, JobName, PeerName, RunId, random_hex};
use lantern_host::dispatch::Dispatch;
use lantern_jobs::job::{Followed, Job};
use lantern_proto::v1;

use crate::catalog::Catalog;
use crate::ledger::{Ledger, Peer};
use crate::planner::Memory;
use crate::run::Run;
use agents::Agent;
pub use clock::Clock;
pub use endings::Ending;
pub use enrolment::invitation;
pub use orders::RunOrder;
pub use status::Histogram;
pub use warnings::{Offering, Warning};

/// What the engine wants done, once its transaction has been committed.
#[derive(Debug)]
pub enum Effect {
    Send(PeerName, v1::to_agent::Message),
    StartOnBench(Arc<Job>, Box<Run>),
    StopOnBench(Dispatch, String),
    /// A run, as the ledger now has it.
    Stored(Arc<Run>),
    Changed(Topic),
    /// Everyone who has ever had a certificate.
    Peers(Vec<Peer>),
}

/// Says only where to look. The listener reads the ledger.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Topic {
    Change(ChangeId),
    Outbox,
    /// Messages may have been withdrawn, and an agent may have something to purge.
    Purge,
}

/// A request that was turned down before anything was changed.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// The caller's mistake.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// It is well-formed, but cannot be done as things stand.
    #[error("{0}")]
    NotNow(String),
}

/// What does not change while an engine is open.
#[derive(Debug, Clone, Default)]
pub struct Setup {
    pub home: PathBuf,
    /// This coordinator's name, where there can be several.
    pub coordinator: Option<String>,
    pub lease: i64,
    /// Work on the bench that this process is still doing from before the engine was opened.
    pub still_running: BTreeSet<Dispatch>,
    /// Makes the ids of runs by hand repeatable, for a simulation. They are random unless it is set.
    pub id_seed: Option<u64>,
}

pub struct Engine {
    ledger: Ledger,
    setup: Setup,
    ids: Option<fastrand::Rng>,
    catalog: Arc<Catalog>,
    clock: Clock,
    /// Due times before this were missed.
    watching_since: Timestamp,
    /// On the monotonic clock, when the wall clock last went back or the engine was opened.
    steady_since_ms: i64,
    jobs: BTreeMap<JobName, Slot>,
    followers: BTreeMap<Followed, Vec<Arc<Job>>>,
    agents: BTreeMap<PeerName, Agent>,
    /// How many runs are going on the bench.
    on_bench: usize,
    /// The jobs that wait for room on an agent, or on the bench for `None`, longest first. None is empty.
    queues: BTreeMap<Option<PeerName>, BTreeSet<(Timestamp, JobName)>>,
    /// The job of each waiting or running run.
    active: HashMap<RunId, JobName>,
    wakes: BTreeSet<(Timestamp, JobName)>,
    /// The jobs to look at again before the next commit.
    touched: BTreeSet<JobName>,
    effects: Vec<Effect>,
    /// Warnings about things that happened, by kind, with the monotonic time of each.
    notices: BTreeMap<String, (i64, String)>,
    /// How long after their time scheduled runs started.
    lateness: status::Histogram,
}

#[derive(Default)]
struct Slot {
    /// The last good definition.
    job: Option<Arc<Job>>,
    error: Option<String>,
    memory: Memory,
    memory_changed: bool,
    waiting: BTreeMap<(Timestamp, RunId), Run>,
    running: BTreeMap<RunId, Run>,
    next_due: Option<Timestamp>,
    wake: Option<Timestamp>,
}

impl Engine {
    /// Takes up where the ledger left off. Call `commit` before acting on anything.
    pub fn open(mut ledger: Ledger, setup: Setup, catalog: Arc<Catalog>, clock: Clock) -> anyhow::Result<Self> {
        let stored_jobs = ledger.jobs()?;
        let runs = ledger.active_runs()?;
        let mut engine = Self {
            ledger,
            ids: setup.id_seed.map(fastrand::Rng::with_seed),
            setup,
            catalog: catalog.clone(),
            clock,
            watching_since: clock.wall,
            steady_since_ms: clock.monotonic_ms,
            jobs: BTreeMap::new(),
            followers: BTreeMap::new(),
            agents: BTreeMap::new(),
            on_bench: 0,
            queues: BTreeMap::new(),
            active: HashMap::new(),
            wakes: BTreeSet::new(),
            touched: BTreeSet::new(),
            effects: Vec::new(),
            notices: BTreeMap::new(),
            lateness: status::Histogram::default(),
        };
        engine.load_peers()?;
        engine.restore_jobs(stored_jobs);
        runs.into_iter().for_each(|run| engine.hold(run));
        engine.check_clock_against_record()?;
        engine.lose_interrupted_bench_runs()?;
        engine.apply(catalog, true)?;
        Ok(engine)
    }

    /// Plans up to the current time, commits all that has happened, and hands out what to do.
    pub fn commit(&mut self) -> anyhow::Result<Vec<Effect>> {
        self.plan()?;
        self.ledger.commit()?;
        Ok(std::mem::take(&mut self.effects))
    }

    /// When `commit` next has something to do, if no event comes first.
    pub fn next_wake(&self) -> Option<Timestamp> {
        self.wakes.first().map(|(at, _)| *at)
    }

    pub fn now(&self) -> Timestamp {
        self.clock.wall
    }

    /// For writes that do not bear on scheduling. They join the engine's transaction.
    pub fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    /// As after a crash: what was not committed is gone.
    pub fn into_ledger(mut self) -> Ledger {
        self.ledger.rollback();
        self.ledger
    }

    fn slot(&mut self, name: &JobName) -> &mut Slot {
        if !self.jobs.contains_key(name) {
            self.jobs.insert(name.clone(), Slot::default());
        }
        self.jobs.get_mut(name).expect("it was just inserted")
    }

    /// The job's memory, which is stored again before the next commit.
    fn memory(&mut self, name: &JobName) -> &mut Memory {
        self.touched.insert(name.clone());
        let slot = self.slot(name);
        slot.memory_changed = true;
        &mut slot.memory
    }

    fn definition(&self, name: &JobName) -> Option<Arc<Job>> {
        self.jobs.get(name)?.job.clone()
    }

    /// An id that no due time decides: `stem`, and a part drawn by chance.
    fn fresh_id(&mut self, stem: &str) -> anyhow::Result<RunId> {
        let drawn = self.ids.as_mut().map_or_else(|| random_hex(6), |ids| format!("{:012x}", ids.u64(..1 << 48)));
        format!("{stem}-{drawn}").parse()
    }

    /// Stores a run, and keeps it at hand for as long as it has not ended.
    fn store(&mut self, mut run: Run) -> anyhow::Result<()> {
        // A reason can quote a program's output, and PostgreSQL's text cannot hold a NUL.
        run.reason = lantern_base::text::excerpt(&run.reason, 4000).replace('\0', "\u{fffd}");
        self.ledger.save_run(&mut run, self.clock.wall)?;
        if !run.state.has_ended() {
            self.hold(run.clone());
        }
        self.effects.push(Effect::Stored(Arc::new(run)));
        Ok(())
    }

    fn hold(&mut self, run: Run) {
        self.active.insert(run.id.clone(), run.job.clone());
        self.touched.insert(run.job.clone());
        if run.state == lantern_base::state::State::Running {
            *self.running_beside(&run) += 1;
            self.slot(&run.job.clone()).running.insert(run.id.clone(), run);
        } else {
            self.slot(&run.job.clone()).waiting.insert((run.scheduled_at, run.id.clone()), run);
        }
    }

    /// Takes a waiting run in hand. It must be stored again.
    fn take_waiting(&mut self, job: &JobName, key: &(Timestamp, RunId)) -> Option<Run> {
        self.active.remove(&key.1);
        self.touched.insert(job.clone());
        self.slot(job).waiting.remove(key)
    }

    /// Takes a running run in hand. It must be stored again.
    fn take_running(&mut self, id: &RunId) -> Option<Run> {
        let job = self.active.get(id)?.clone();
        let run = self.slot(&job).running.remove(id)?;
        self.active.remove(id);
        self.touched.insert(job);
        *self.running_beside(&run) -= 1;
        Some(run)
    }

    fn running(&self, id: &RunId) -> Option<&Run> {
        self.jobs.get(self.active.get(id)?)?.running.get(id)
    }

    /// Whether this very dispatch is running on that agent, or on the bench for `None`.
    pub fn is_running(&self, dispatch: &Dispatch, agent: Option<&PeerName>) -> bool {
        self.running(&dispatch.run).is_some_and(|run| {
            run.detail.dispatch == dispatch.number && run.detail.sent_to.as_ref().map(|(to, _)| to) == agent
        })
    }

    /// The count of runs going on where this one was sent.
    fn running_beside(&mut self, run: &Run) -> &mut usize {
        match &run.detail.sent_to {
            Some((agent, _)) => &mut self.agents.entry(agent.clone()).or_default().running,
            None => &mut self.on_bench,
        }
    }

    /// Shows in `status` for a day.
    pub fn warn(&mut self, kind: &str, warning: String) {
        if self.notices.get(kind).is_none_or(|(_, known)| *known != warning) {
            tracing::warn!("{warning}");
        }
        self.notices.insert(kind.to_owned(), (self.clock.monotonic_ms, warning));
    }
}
