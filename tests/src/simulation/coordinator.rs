//! A simulated coordinator: the real engine and ledger, in a model of the thread that drives them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Context;
use jiff::tz::TimeZone;
use lantern_base::moment::from_ms;
use lantern_base::names::{JobName, PeerName};
use lantern_base::span::Span;
use lantern_base::state::State;
use lantern_core::catalog::Catalog;
use lantern_core::engine::{Clock, Effect, Engine, ReadInput, Refusal, RunOrder, Setup};
use lantern_core::ledger::Ledger;
use lantern_core::run::Run;
use lantern_core::settings::Settings;
use lantern_host::dispatch::Dispatch;
use lantern_jobs::job::{Job, Overlap};
use lantern_proto::token::Role;
use lantern_proto::v1::{Outcome, from_agent, to_agent};

use super::history::{Commit, Fact, Side};
use super::job_file::{File, Files, JobFile, index_of};
use super::link::{Packet, Session};
use super::operator::Order;
use super::weather::{Fault, Flaw};
use super::work;
use super::world::{self, World};

const BY: &str = "operator";

pub enum Event {
    Boot,
    Kill,
    Input(Input),
    Edited(Files),
    /// The engine's thread takes what is in its inbox, and commits.
    Batch,
    /// Work on the bench ends.
    End(Dispatch, Outcome),
}

pub enum Input {
    Received(Session, from_agent::Message),
    Closed(Session),
    Order(Order),
    Ended(Dispatch, Outcome),
    /// What a follower takes along to its agent has been looked up.
    Read(Dispatch),
}

pub struct Coordinator {
    settings: Arc<Settings>,
    files: Files,
    /// While there is no process.
    ledger: Option<Ledger>,
    process: Option<Process>,
}

/// All that a crash takes with it.
struct Process {
    engine: Engine,
    inbox: Vec<Input>,
    edited: bool,
    /// Each agent's session, and whether it takes work.
    sessions: BTreeMap<usize, (Session, bool)>,
    /// The sessions that have had their welcome, before which nothing is sent.
    welcomed: BTreeSet<usize>,
    working: BTreeSet<Dispatch>,
}

impl Coordinator {
    pub fn new(world: &mut World, files: Files) -> anyhow::Result<Self> {
        let mut ledger = Ledger::in_memory()?;
        let now = from_ms(world.wall_ms());
        for agent in 0..world.history.agents {
            ledger.add_peer(&format!("key of {agent}"), &agent_name(agent)?, Role::Agent, now)?;
        }
        if world.flaw == Some(Flaw::ForgedEvent) {
            ledger.record(now, "run.created", "forged", &())?;
        }
        ledger.commit()?;
        let settings =
            Settings { timezone: Some("UTC".into()), max_runs: world.pick(&[1, 2, 64]), ..Settings::default() };
        world.now(world::Event::Coordinator(Event::Boot));
        Ok(Self { settings: Arc::new(settings), files, ledger: Some(ledger), process: None })
    }

    /// Every run in the ledger, and what `verify` finds wrong with it.
    pub fn close(self) -> anyhow::Result<(Vec<Run>, Option<String>)> {
        let mut ledger = self.process.context("the coordinator is down")?.engine.into_ledger();
        Ok((ledger.runs(None, None, u32::MAX, true)?, ledger.verify()?.fault))
    }

    pub fn handle(&mut self, world: &mut World, event: Event) -> anyhow::Result<()> {
        match event {
            Event::Boot => self.boot(world)?,
            Event::Kill => self.crash(world, "coordinator crashes between steps"),
            Event::Input(input) => self.queue(world, input),
            Event::Edited(files) => {
                self.files = files;
                self.process.iter_mut().for_each(|process| process.edited = true);
                world.after(0..1000, world::Event::Coordinator(Event::Batch));
            }
            Event::Batch => self.batch(world)?,
            Event::End(dispatch, outcome) => {
                if self.process.as_mut().is_some_and(|process| process.working.remove(&dispatch)) {
                    world.record(Fact::Ended(dispatch.clone(), outcome.clone()));
                    self.queue(world, Input::Ended(dispatch, outcome));
                }
            }
        }
        Ok(())
    }

    fn catalog(&self, world: &World) -> anyhow::Result<Arc<Catalog>> {
        let mut jobs = BTreeMap::new();
        for (index, file) in self.files.iter().enumerate() {
            let name: JobName = format!("j{index}").parse()?;
            let text = match file {
                File::Missing => continue,
                File::Broken => None,
                File::Good(job) if world.flaw == Some(Flaw::IgnoredOverlap) => {
                    Some(JobFile { overlap: Overlap::Allow, ..job.clone() }.toml())
                }
                File::Good(job) => Some(job.toml()),
            };
            let job = text.map(|text| Job::parse(name.clone(), &text, &TimeZone::UTC)).transpose()?;
            jobs.insert(name, job.map(Arc::new).ok_or_else(|| "it is not TOML".to_owned()));
        }
        Ok(Arc::new(Catalog::checked(self.settings.clone(), jobs, Vec::new())))
    }

    fn boot(&mut self, world: &mut World) -> anyhow::Result<()> {
        let Some(ledger) = self.ledger.take() else { return Ok(()) };
        let setup = Setup { id_seed: Some(world.rng.u64(..)), ..Setup::default() };
        let engine = Engine::open(ledger, setup, self.catalog(world)?, clock(world))?;
        self.process = Some(Process {
            engine,
            inbox: Vec::new(),
            edited: false,
            sessions: BTreeMap::new(),
            welcomed: BTreeSet::new(),
            working: BTreeSet::new(),
        });
        let away = (0..world.history.agents).collect();
        self.commit(world, Commit { opened: true, loaded: Some(self.files.clone()), away, ..Commit::default() })
    }

    fn crash(&mut self, world: &mut World, when: &'static str) {
        let Some(process) = self.process.take() else { return };
        self.ledger = Some(process.engine.into_ledger());
        world.alarm_ms = None;
        world.record(Fact::Crashed(Side::Bench, when));
        world.cut_all(None);
        let longest_ms = world.pick(&[200, 3000, 30_000]);
        world.after(1..longest_ms, world::Event::Coordinator(Event::Boot));
    }

    fn queue(&mut self, world: &mut World, input: Input) {
        match (&mut self.process, input) {
            (Some(process), input) => {
                process.inbox.push(input);
                if process.inbox.len() == 1 {
                    let longest_ms = if world.strikes(Fault::Stall) { 1500 } else { 2 };
                    world.after(0..longest_ms, world::Event::Coordinator(Event::Batch));
                }
            }
            (None, Input::Received(session, _)) => world.cut(session),
            (None, _) => {}
        }
    }

    fn batch(&mut self, world: &mut World) -> anyhow::Result<()> {
        let edited = self.process.as_mut().is_some_and(|process| std::mem::take(&mut process.edited));
        let catalog = edited.then(|| self.catalog(world)).transpose()?;
        let Some(process) = &mut self.process else { return Ok(()) };
        let mut commit = Commit { loaded: edited.then(|| self.files.clone()), ..Commit::default() };
        process.engine.set_clock(clock(world))?;
        catalog.map(|catalog| process.engine.set_catalog(catalog)).transpose()?;
        process.note_who_is_away(world, &mut commit);
        for input in std::mem::take(&mut process.inbox) {
            process.take(world, input, &mut commit)?;
            process.note_who_is_away(world, &mut commit);
        }
        self.commit(world, commit)
    }

    fn commit(&mut self, world: &mut World, mut commit: Commit) -> anyhow::Result<()> {
        let Some(process) = &mut self.process else { return Ok(()) };
        let crashes = world.strikes(Fault::CoordinatorCrash);
        if crashes && world.rng.bool() {
            self.crash(world, "coordinator crashes before a commit");
            return Ok(());
        }
        let mut effects = process.engine.commit()?;
        let changed =
            effects.iter().filter_map(|effect| if let Effect::Stored(run) = effect { Some(&run.id) } else { None });
        for id in changed.collect::<BTreeSet<_>>() {
            commit
                .runs
                .push(process.engine.records().run(id)?.with_context(|| format!("the run {id} is not in the ledger"))?);
        }
        let lag_ms = if world.flaw == Some(Flaw::LateAlarm) { 1000 } else { 0 };
        let wait_ms =
            process.engine.next_wake().map(|wake| wake.as_millisecond() - process.engine.now().as_millisecond());
        world.alarm_ms = wait_ms.map(|wait_ms| world.now_ms + wait_ms.max(0) + lag_ms);
        world.record(Fact::Committed(Box::new(Commit { wall_ms: world.wall_ms(), ..commit })));
        if crashes {
            effects.truncate(world.rng.usize(..=effects.len()));
        }
        effects.into_iter().for_each(|effect| process.perform(world, effect));
        if crashes {
            self.crash(world, "coordinator crashes after a commit");
        }
        Ok(())
    }
}

impl Process {
    fn note_who_is_away(&self, world: &World, commit: &mut Commit) {
        commit.away.extend(
            (0..world.history.agents)
                .filter(|agent| !self.sessions.get(agent).is_some_and(|(_, takes_work)| *takes_work)),
        );
    }

    fn take(&mut self, world: &mut World, input: Input, commit: &mut Commit) -> anyhow::Result<()> {
        match input {
            Input::Received(session, from_agent::Message::Hello(hello)) => {
                let takes_work = hello.offer.as_ref().is_some_and(|offer| !offer.draining);
                self.sessions
                    .insert(session.agent, (session, takes_work))
                    .into_iter()
                    .for_each(|(earlier, _)| world.cut(earlier));
                self.engine.attach(&agent_name(session.agent)?, session.number as u64, hello)
            }
            Input::Received(session, message) => {
                if let (from_agent::Message::Offer(offer), Some((current, takes_work))) =
                    (&message, self.sessions.get_mut(&session.agent))
                    && *current == session
                {
                    *takes_work = !offer.draining;
                }
                self.engine.receive(&agent_name(session.agent)?, session.number as u64, message)
            }
            Input::Closed(session) => {
                self.sessions.retain(|_, (current, _)| *current != session);
                self.engine.detach(&agent_name(session.agent)?, session.number as u64)
            }
            Input::Read(dispatch) => self.engine.input_read(&dispatch, Ok(ReadInput::default())).map(drop),
            Input::Ended(dispatch, outcome) => {
                commit.ended.push(dispatch.clone());
                self.engine.ended_on_bench(&dispatch, outcome.into())
            }
            Input::Order(order) => match self.obey(&order, commit) {
                Err(cause) if cause.is::<Refusal>() => Ok(()),
                obeyed => obeyed.map(|()| commit.orders.push(order)),
            },
        }
    }

    fn obey(&mut self, order: &Order, commit: &mut Commit) -> anyhow::Result<()> {
        let engine = &mut self.engine;
        let name = |job| format!("j{job}");
        let time = |ms| from_ms(ms).to_string();
        match *order {
            Order::Run { job, attended, dry_run } => {
                commit.ordered.extend(engine.run_now(RunOrder {
                    job: name(job),
                    by: BY.into(),
                    attended,
                    dry_run,
                    ..RunOrder::default()
                })?);
            }
            Order::Cancel(index) => {
                if let Some(run) = engine.records().active_runs()?.iter().cycle().nth(index) {
                    engine.cancel(&run.id, &BY.into())?;
                    commit.cancelled.push(run.id.clone());
                }
            }
            Order::Pause { job, lasting_ms } => {
                drop(engine.pause(&name(job), lasting_ms.map(Span::millis), &BY.into())?)
            }
            Order::Resume { job } => drop(engine.resume(&name(job), &BY.into())?),
            Order::Backfill { job, from_ms, to_ms } => {
                drop(engine.backfill(&name(job), &time(from_ms), &time(to_ms), &BY.into())?)
            }
        }
        Ok(())
    }

    fn perform(&mut self, world: &mut World, effect: Effect) {
        match effect {
            Effect::Send(agent, message) => {
                let Some((session, _)) = self.sessions.get(&index_of(&agent)) else { return };
                if matches!(message, to_agent::Message::Welcome(_)) || self.welcomed.contains(&session.number) {
                    self.welcomed.insert(session.number);
                    world.send(*session, Packet::Down(message));
                }
            }
            Effect::StartOnBench(job, run) => {
                self.working.insert(run.dispatch());
                world.record(Fact::Began(Side::Bench, run.dispatch()));
                let (ends_ms, outcome) = work::fate(world, &run.dispatch(), job.timeout.ms());
                world.at(ends_ms, world::Event::Coordinator(Event::End(run.dispatch(), outcome)));
            }
            Effect::ReadInput(_, run) => {
                world.after(0..3, world::Event::Coordinator(Event::Input(Input::Read(run.dispatch()))));
            }
            Effect::StopOnBench(dispatch, why) => {
                let outcome = work::ending(&dispatch, State::Cancelled, &why);
                world.after(0..work::STOPS_WITHIN_MS, world::Event::Coordinator(Event::End(dispatch, outcome)));
            }
            _ => {}
        }
    }
}

fn agent_name(index: usize) -> anyhow::Result<PeerName> {
    format!("fly-{index}").parse()
}

fn clock(world: &World) -> Clock {
    let lead_ms = if world.flaw == Some(Flaw::FastClock) { 1000 } else { 0 };
    Clock { wall: from_ms(world.wall_ms() + lead_ms), monotonic_ms: world.now_ms }
}
