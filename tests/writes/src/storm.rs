//! One seed's history: orders among faults, then calm, and then the undoing of all that stands.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, bail};
use fastrand::Rng;
use lantern_agent::gate::MASTER_FILE;
use lantern_base::durable;
use lantern_base::state::State;
use lantern_base::stop::Stop;
use lantern_jobs::change::{Change, ChangeKind};

use crate::Flaw;
use crate::firefly::{Agent, Firefly, STORE_SWITCH};
use crate::history::{Condition, Fact, record};
use crate::kernel::{self, Crash, Role};
use crate::operator::{self, Ask, Operator};

const ORDERS: usize = 8;
/// Orders are at least this far apart, so that which came later is beyond doubt.
const LEAST_GAP_MS: u64 = 150;
/// Beyond the longest pause between two tries of a revert that a short history can reach.
const LONGEST_CALM_MS: i64 = 600_000;
const FILE_KINDS: [ChangeKind; 6] = [
    ChangeKind::Flag,
    ChangeKind::Restore,
    ChangeKind::Revert,
    ChangeKind::Install,
    ChangeKind::Restart,
    ChangeKind::Undo,
];

#[derive(Debug, Clone, Copy)]
enum Trouble {
    Crash(Crash),
    FailedSync,
    FullDisk,
    ClockStep,
    Repeat,
    Cancel,
    Condition(Condition),
    PiperSaves,
    PiperUsesStore,
}

const TROUBLES: [Trouble; 13] = [
    Trouble::Crash(Crash::Kill),
    Trouble::Crash(Crash::PowerCut),
    Trouble::FailedSync,
    Trouble::FullDisk,
    Trouble::ClockStep,
    Trouble::Repeat,
    Trouble::Cancel,
    Trouble::Condition(Condition::MasterOff),
    Trouble::Condition(Condition::StoreOff),
    Trouble::Condition(Condition::Busy),
    Trouble::Condition(Condition::Sick),
    Trouble::PiperSaves,
    Trouble::PiperUsesStore,
];

struct Storm {
    rng: Rng,
    firefly: Arc<Firefly>,
    operator: Operator,
    /// When the last condition or fault that lasts is over.
    ends_ms: i64,
}

pub fn play(seed: u64, root: &Path, flaw: Option<Flaw>) -> anyhow::Result<()> {
    let mut rng = Rng::with_seed(!seed);
    let firefly = Firefly::install(root, if rng.bool() { "WAL" } else { "DELETE" }, flaw)?;
    kernel::faults(|faults| faults.lost_syncs = flaw.and_then(Flaw::lost_syncs));
    let machine = firefly.clone();
    let mut pauses = rng.fork();
    std::thread::spawn(move || {
        let ended = machine.run(|| [0, 20, 2000][pauses.usize(..3)]);
        record(Fact::Broke(format!("the machine cannot start again: {ended:?}")));
    });
    let mut storm = Storm { rng, operator: Operator::new(firefly.clone()), firefly, ends_ms: 0 };
    storm.blow()?;
    let agent = storm.calm()?;
    storm.undo_all(&agent)
}

impl Storm {
    fn blow(&mut self) -> anyhow::Result<()> {
        // Each kind is absent from half of the seeds, so that no fault is always there to hide another.
        let troubles: Vec<Trouble> = TROUBLES.into_iter().filter(|_| self.rng.bool()).collect();
        let store_odds = self.rng.u32(0..=4);
        for _ in 0..ORDERS {
            kernel::sleep_ms(LEAST_GAP_MS + self.rng.u64(..4).pow(3) * 50);
            self.maybe(&troubles)?;
            self.operator.order(&mut self.rng, store_odds);
            for _ in 0..2 {
                kernel::sleep_ms(self.rng.u64(..60));
                self.maybe(&troubles)?;
            }
        }
        Ok(())
    }

    fn maybe(&mut self, troubles: &[Trouble]) -> anyhow::Result<()> {
        let Some(trouble) = troubles.get(self.rng.usize(..TROUBLES.len().min(troubles.len() + 3))) else {
            return Ok(());
        };
        let lasting_ms = self.rng.u64(10..2500);
        match *trouble {
            Trouble::Crash(how) => {
                let calls = self.rng.u32(..120);
                kernel::faults(|faults| _ = faults.crash.get_or_insert((calls, how)));
            }
            Trouble::FailedSync => kernel::faults(|faults| faults.failed_sync = Some(self.rng.u32(..12))),
            Trouble::FullDisk => {
                kernel::faults(|faults| faults.full_disk = Some(self.rng.u32(..60)));
                self.after(lasting_ms, || kernel::faults(|faults| faults.full_disk = None));
            }
            Trouble::ClockStep => {
                record(Fact::Note("clock steps"));
                kernel::step_clock([-3_600_000, -3000, 3000, 3_600_000][self.rng.usize(..4)]);
            }
            Trouble::Repeat => self.operator.repeat_last(),
            Trouble::Cancel => self.operator.cancel_last(),
            Trouble::Condition(condition) => {
                set(&self.firefly, condition, true)?;
                let firefly = self.firefly.clone();
                self.after(lasting_ms, move || set(&firefly, condition, false).expect("a switch that can be set"));
            }
            Trouble::PiperSaves => {
                record(Fact::Note("saves by the application"));
                self.firefly.service.piper.save()?;
            }
            Trouble::PiperUsesStore => {
                let service = self.firefly.service.clone();
                let writes = self.rng.bool();
                self.ends_ms = self.ends_ms.max(kernel::now_ms() + lasting_ms.cast_signed());
                let role = Role { life: self.firefly.life().number, task: 0 };
                kernel::spawn(role, move || service.piper.use_store(writes, lasting_ms));
            }
        }
        Ok(())
    }

    fn after(&mut self, ms: u64, work: impl FnOnce() + Send + 'static) {
        self.ends_ms = self.ends_ms.max(kernel::now_ms() + ms.cast_signed());
        std::thread::spawn(move || {
            kernel::sleep_ms(ms);
            work();
        });
    }

    /// Ends the faults, and waits until the agent has nothing left to do.
    fn calm(&mut self) -> anyhow::Result<Agent> {
        kernel::sleep_ms((self.ends_ms - kernel::now_ms()).max(0).cast_unsigned() + 500);
        let [failed_syncs, refused_writes] = kernel::faults(|faults| {
            faults.crash = None;
            faults.failed_sync = None;
            [faults.failed_syncs, faults.refused_writes]
        });
        (0..failed_syncs).for_each(|_| record(Fact::Note("failed syncs")));
        (0..refused_writes).for_each(|_| record(Fact::Note("writes refused by a full disk")));
        self.await_rest()?;
        // What was reported must have been on the disk.
        if self.rng.bool() {
            kernel::crash(self.firefly.life().number, Crash::PowerCut);
        }
        let agent = self.await_rest()?;
        let service = &self.firefly.service;
        let running = service.running.lock().clone();
        record(Fact::Settled { changes: changes_of(&agent)?, contents: service.piper.contents()?, running });
        Ok(agent)
    }

    fn await_rest(&self) -> anyhow::Result<Agent> {
        let began_ms = kernel::now_ms();
        loop {
            kernel::sleep_ms(500);
            let Some(agent) = self.firefly.life().agent else { continue };
            let open = agent.records.open_ones()?;
            if open.is_empty() && kernel::is_idle_from(crate::firefly::FIRST_ORDER) {
                return Ok(agent);
            }
            if kernel::now_ms() - began_ms > LONGEST_CALM_MS {
                let open: Vec<_> = open.iter().map(|open| (&open.change.id, &open.change.outcome)).collect();
                bail!("it never came to rest, with these still open: {open:?}");
            }
        }
    }

    fn undo_all(&self, agent: &Agent) -> anyhow::Result<()> {
        let mut refusals = Vec::new();
        for (index, change) in changes_of(agent)?.iter().rev().enumerate() {
            // An undo can start a timer again, whose revert must not meet the next undo.
            if !agent.records.open_ones()?.is_empty() {
                self.await_rest()?;
            }
            let change = agent.records.get(&change.id)?.context("a change has left the journal")?.change;
            let is_a_write = matches!(change.kind, ChangeKind::Flag | ChangeKind::Install | ChangeKind::Writeback);
            if is_a_write && matches!(change.state, State::Succeeded | State::Lost) && change.undone_by.is_none() {
                let id = format!("cf{index:011x}").parse()?;
                let ask = Ask::Undo(change.id.clone());
                let undo = operator::carry_out(&self.firefly, agent, id, ask, false, &Stop::never())?;
                if undo.state != State::Succeeded {
                    refusals.push(format!("{}: {}", change.id, undo.outcome));
                }
            }
        }
        let piper = &self.firefly.service.piper;
        record(Fact::Undone { refusals, contents: piper.contents()?, first: piper.untouched() });
        Ok(())
    }
}

/// Changes to files in the order in which they were written, and then those to the store.
fn changes_of(agent: &Agent) -> anyhow::Result<Vec<Change>> {
    let mut records = agent.records.of_kinds(&[&FILE_KINDS[..], &[ChangeKind::Writeback]].concat())?;
    records.reverse();
    records.sort_by_key(|record| record.detail["ordinal"].as_u64().unwrap_or(u64::MAX));
    Ok(records.into_iter().map(|record| record.change).collect())
}

fn set(firefly: &Firefly, condition: Condition, holds: bool) -> anyhow::Result<()> {
    record(Fact::Became(condition, holds));
    let path = match condition {
        Condition::MasterOff => firefly.in_home(MASTER_FILE),
        Condition::StoreOff => firefly.in_home(STORE_SWITCH),
        Condition::Busy | Condition::Sick => {
            let service = &firefly.service;
            let state = if condition == Condition::Busy { &service.is_busy } else { &service.is_sick };
            state.store(holds, Ordering::Relaxed);
            return Ok(());
        }
    };
    if holds {
        return durable::write(&path, b"off", durable::PRIVATE);
    }
    durable::remove(&path)?;
    Ok(durable::sync_folder(durable::folder_of(&path))?)
}
