//! What every part of the engine works in: the time, the ledger's open transaction, and the effects that wait
//! for its commit.

use std::sync::Arc;

use jiff::Timestamp;
use lantern_base::names::{ChangeId, PeerName, RunId};
use lantern_host::dispatch::Dispatch;
use lantern_jobs::job::Job;
use lantern_proto::v1::to_agent::Message;

use super::clock::{Clock, Timekeeper};
use crate::ledger::{Ledger, Peer};
use crate::planner::Time;
use crate::run::Run;

/// What the engine wants done, once its transaction has been committed.
#[derive(Debug)]
pub enum Effect {
    Send(PeerName, Message),
    StartOnBench(Arc<Job>, Box<Run>),
    StopOnBench(Dispatch, String),
    /// All that a run takes along to its agent. The answer is `Engine::input_read`.
    ReadInput(Arc<Job>, Box<Run>),
    /// Which of these files is the first that is not here? The answer is `Engine::sealed_files_checked`.
    CheckSealedFiles(RunId, Vec<String>),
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

pub struct Batch {
    pub ledger: Ledger,
    pub clock: Timekeeper,
    effects: Vec<Effect>,
}

impl Batch {
    pub fn new(ledger: Ledger, clock: Clock) -> Self {
        Self { ledger, clock: Timekeeper::new(clock), effects: Vec::new() }
    }

    pub fn now(&self) -> Timestamp {
        self.time().now
    }

    pub fn time(&self) -> Time {
        self.clock.time()
    }

    pub fn after_commit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn send(&mut self, agent: &PeerName, message: Message) {
        self.after_commit(Effect::Send(agent.clone(), message));
    }

    /// Gives the run as it was stored.
    pub fn save_run(&mut self, mut run: Run) -> anyhow::Result<Arc<Run>> {
        // A reason can quote a program's output, and PostgreSQL's text cannot hold a NUL.
        run.reason = lantern_base::text::excerpt(&run.reason, 4000).replace('\0', "\u{fffd}");
        self.ledger.save_run(&mut run, self.now())?;
        let run = Arc::new(run);
        self.after_commit(Effect::Stored(run.clone()));
        Ok(run)
    }

    /// The only way to the effects.
    pub fn commit(&mut self) -> anyhow::Result<Vec<Effect>> {
        self.ledger.commit()?;
        Ok(std::mem::take(&mut self.effects))
    }
}
