//! Asking an agent for a snapshot, taking it into the vault, and recording it.

use std::time::Duration;

use anyhow::Context;
use jiff::tz::TimeZone;
use lantern_base::moment;
use lantern_base::names::{JobName, RunId, Target, random_hex};
use lantern_base::outcome;
use lantern_base::state::State;
use lantern_base::stop::Stop;
use lantern_base::stream::{self, Guard, StreamWire};
use lantern_proto::v1::answer::Answer;
use lantern_proto::v1::ask::Question;
use lantern_proto::v1::{self, Obstacle, Outcome, SnapshotDown, SnapshotUp};
use lantern_proto::wire::{Broken, Wire};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::Coordinator;
use crate::bench::{Fetched, Unfetched};
use crate::ledger::KeptSnapshot;

/// The agent's word on a transfer comes by the control stream, so it may trail the transfer's end.
const VERDICT_TIMEOUT: Duration = Duration::from_secs(10);

/// The name under which an agent's off switches know `lantern sql`, so that one for every job stops it too.
const QUESTIONS_JOB: &str = "sql";

/// The two directions of a `SendSnapshot` call.
pub type Streams = (mpsc::Sender<SnapshotDown>, tonic::Streaming<SnapshotUp>);

#[derive(Debug, Clone, Copy)]
pub enum Purpose<'a> {
    ByHand,
    Question,
    Run { job: &'a JobName, run: &'a RunId, pinned: bool },
}

/// Turns the end of the stream into the agent's own account of why it ended.
struct Explained<'a> {
    wire: StreamWire<SnapshotDown, SnapshotUp>,
    verdict: &'a mut Verdict,
}

struct Verdict {
    store: Target,
    answer: Option<JoinHandle<Option<Answer>>>,
}

impl Coordinator {
    /// Blocks until the snapshot is verified, on disk and in the ledger.
    pub fn fetch(
        &self,
        store: &Target,
        purpose: Purpose<'_>,
        stop: &Stop,
        progress: &mut dyn FnMut(u64, u64),
    ) -> anyhow::Result<Fetched> {
        let offline = || Unfetched(outcome::held(Obstacle::None, format!("the agent {} is offline", store.agent)));
        let session = self.links.session(&store.agent).ok_or_else(offline)?;
        let (job, run, pinned) = match purpose {
            Purpose::ByHand => (None, None, false),
            Purpose::Question => (Some(QUESTIONS_JOB.to_owned()), None, false),
            Purpose::Run { job, run, pinned } => (Some(job.to_string()), Some(run.clone()), pinned),
        };
        let ticket = random_hex(16);
        let (arrival, arrived) = oneshot::channel();
        session.tickets.lock().insert(ticket.clone(), arrival);
        let answer = session.ask(Question::TakeSnapshot(v1::TakeSnapshot {
            ticket: ticket.clone(),
            store: store.name.clone(),
            job,
        }));
        let asked = session.clone();
        let unused = ticket.clone();
        // An answer before the stream is a refusal. Dropping the ticket then ends the wait below.
        let answer = self.runtime.spawn(async move {
            let answer = answer.await;
            asked.tickets.lock().remove(&unused);
            answer
        });
        let mut verdict = Verdict { store: store.clone(), answer: Some(answer) };
        let mut guard = Guard { stop: stop.clone(), alive: session.alive.clone(), runtime: self.runtime.clone() };
        let arrived = guard.wait(arrived);
        session.tickets.lock().remove(&ticket);
        let (outbound, inbound) = match arrived {
            Ok(Ok(streams)) => streams,
            Ok(Err(_)) => return Err(verdict.failure(&mut guard, stream::broken().into())),
            Err(error) => return Err(verdict.failure(&mut guard, error)),
        };
        let mut link = Explained { wire: StreamWire { outbound, inbound, guard }, verdict: &mut verdict };
        // The store is read just after this, unless another transfer of it is still under way.
        let mut taken_at = None;
        let snapshot = self.vault.receive(store, &mut link, stop, &mut |done, total| {
            taken_at.get_or_insert_with(moment::now);
            progress(done, total);
        })?;
        let zone = link.verdict.zone(&mut link.wire.guard)?;
        let contents = snapshot.contents(stop).with_context(|| format!("cannot read the snapshot of {store}"))?;
        let log = contents.line_counts();
        let files = contents.files();
        let file_count = files.as_ref().map(|files| files.len() as u64);
        let mut files = files.unwrap_or_default();
        let kept = KeptSnapshot {
            store: store.clone(),
            taken_at: taken_at.unwrap_or_else(moment::now),
            digest: snapshot.digest.clone(),
            bytes: snapshot.bytes,
            bytes_sent: snapshot.bytes_sent,
            run,
            pinned,
            timezone: zone.iana_name().map(str::to_owned),
            lines: log.map(|log| log.lines),
            bad_lines: log.map(|log| log.bad_lines),
            first_bad_lines: log.map(|log| log.first_bad_lines.clone()).unwrap_or_default(),
            file_count,
            files: files.split_off(files.len().saturating_sub(KeptSnapshot::NAMED_FILES)),
        };
        let _not_while_pruning = self.pruning.lock();
        let record = kept.clone();
        self.act_blocking(move |engine| engine.records().add_snapshot(&record))
            .map_err(|status| Unfetched(outcome::new(State::Lost, status.message())))?;
        Ok(Fetched { snapshot, contents, kept, zone })
    }
}

impl Verdict {
    fn zone(&mut self, guard: &mut Guard) -> anyhow::Result<TimeZone> {
        let answer =
            self.answer.take().map(|answer| guard.wait(async { tokio::time::timeout(VERDICT_TIMEOUT, answer).await }));
        guard.stop.check()?;
        let outcome = match answer.and_then(|answer| answer.ok()?.ok()?.ok()?) {
            Some(Answer::Columns(store)) if store.timezone.is_empty() => return Ok(TimeZone::UTC),
            Some(Answer::Columns(store)) => return moment::zone(&store.timezone),
            Some(Answer::Refused(cause)) => outcome::new(State::Failed, cause),
            // An agent's word can stop a run, but cannot make one succeed without its snapshot.
            Some(Answer::Unable(unable)) => {
                let believed = match outcome::state(&unable) {
                    state @ (State::Waiting | State::Cancelled | State::Lost) => state,
                    _ => State::Failed,
                };
                Outcome { obstacle: unable.obstacle, ..outcome::new(believed, unable.reason) }
            }
            _ => outcome::new(State::Lost, stream::broken().0),
        };
        let is_failure = matches!(outcome::state(&outcome), State::Failed | State::Lost);
        let reason =
            if is_failure { format!("no snapshot of {}: {}", self.store, outcome.reason) } else { outcome.reason };
        Err(Unfetched(Outcome { reason, ..outcome }).into())
    }

    fn failure(&mut self, guard: &mut Guard, error: anyhow::Error) -> anyhow::Error {
        if !error.is::<Broken>() {
            return error;
        }
        self.zone(guard).err().unwrap_or_else(|| Unfetched(outcome::new(State::Lost, error.to_string())).into())
    }
}

impl Wire<SnapshotDown, SnapshotUp> for Explained<'_> {
    fn send(&mut self, message: SnapshotDown) -> anyhow::Result<()> {
        self.wire.send(message).map_err(|error| self.verdict.failure(&mut self.wire.guard, error))
    }

    fn receive(&mut self) -> anyhow::Result<SnapshotUp> {
        self.wire.receive().map_err(|error| self.verdict.failure(&mut self.wire.guard, error))
    }
}
