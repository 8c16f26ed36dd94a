//! The operator's orders, and the link that delays, repeats and cuts them.

use std::sync::Arc;

use anyhow::Context;
use fastrand::Rng;
use lantern_agent::changes::{Action, Order};
use lantern_agent::gate::Gate;
use lantern_agent::writeback;
use lantern_base::moment;
use lantern_base::names::{ChangeId, JobName, RunId};
use lantern_base::span::Span;
use lantern_base::stop::Stop;
use lantern_jobs::change::Change;
use lantern_jobs::period::Period;
use parking_lot::Mutex;

use crate::experiment::{Arm, Experiment};
use crate::firefly::{Agent, FIRST_ORDER, Firefly};
use crate::history::{Fact, record};
use crate::kernel::{self, Role};
use crate::piper::COLUMNS;
use crate::service::BROKEN;

const FLAGS: [&[&str]; 6] = [&["card"], &["card"], &["limit"], &["mode"], &["mode"], &["card", "mode"]];
const FILES: [&[&str]; 3] = [&["reason"], &["extra"], &["extra", "reason"]];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ask {
    Set {
        flags: &'static [&'static str],
        value: String,
        lasting_ms: Option<i64>,
    },
    Restore(&'static str),
    Install {
        files: &'static [&'static str],
        text: String,
    },
    Restart,
    Undo(ChangeId),
    /// Of this column.
    WriteBack(usize),
}

#[derive(Clone)]
struct Sent {
    id: ChangeId,
    ask: Ask,
    force: bool,
    stop: Stop,
}

pub struct Operator {
    firefly: Arc<Firefly>,
    sent: Vec<Sent>,
    tasks: usize,
    orders: usize,
    /// The sets, installs and write-backs that the operator has heard of.
    undoable: Arc<Mutex<Vec<ChangeId>>>,
}

impl Operator {
    pub fn new(firefly: Arc<Firefly>) -> Self {
        Self { firefly, sent: Vec::new(), tasks: FIRST_ORDER, orders: 0, undoable: Arc::default() }
    }

    /// `odds` of the orders in 4 are about the store.
    pub fn order(&mut self, rng: &mut Rng, odds: u32) {
        let flags = FLAGS[rng.usize(..FLAGS.len())];
        if odds < 4 && rng.u32(..8) == 0 {
            return self.experiment(&flags[..1], rng.fork());
        }
        let (id, value) = self.next_order();
        let files = FILES[rng.usize(..FILES.len())];
        let recent = self.undoable.lock().iter().rev().nth(rng.usize(..4).saturating_sub(1)).cloned();
        let ask = match (rng.u32(..16), recent) {
            (0..4, Some(change)) => Ask::Undo(change),
            _ if rng.u32(..4) < odds => Ask::WriteBack(rng.usize(..COLUMNS.len())),
            (4..8, _) => Ask::Set { flags, value, lasting_ms: Some(rng.i64(1..3000)) },
            (8, _) => Ask::Restore(flags[0]),
            (9 | 10, _) => Ask::Install { files, text: value },
            (11, _) if rng.bool() => Ask::Install { files, text: format!("{value} {BROKEN}") },
            (11, _) => Ask::Restart,
            _ => Ask::Set { flags, value, lasting_ms: None },
        };
        let sent = Sent { id, ask, force: rng.u32(..8) == 0, stop: Stop::after(Span::seconds(60)) };
        self.sent.push(sent.clone());
        self.deliver(sent);
    }

    /// Its id, and a value that no other order sets.
    fn next_order(&mut self) -> (ChangeId, String) {
        self.orders += 1;
        (format!("c{:012x}", self.orders).parse().expect("a change's id"), format!("v{}", self.orders))
    }

    fn next_task(&mut self) -> usize {
        self.tasks += 1;
        self.tasks
    }

    fn experiment(&mut self, flag: &'static [&'static str], rng: Rng) {
        let life = self.firefly.life();
        let Some(agent) = life.agent else { return record(Fact::Note("orders that found no agent")) };
        let arms = std::array::from_fn(|_| {
            let (id, value) = self.next_order();
            Arm { task: self.next_task(), id, value }
        });
        let experiment = Experiment { firefly: self.firefly.clone(), agent, flag, arms, rng };
        kernel::spawn(Role { life: life.number, task: self.tasks }, move || {
            if experiment.run().is_err() {
                record(Fact::Note("experiments that the agent refused"));
            }
        });
    }

    /// An order whose answer was lost is sent again. A run's dispatch is not, since the lifecycle answers that.
    pub fn repeat_last(&mut self) {
        if let Some(sent) = self.sent.last().filter(|sent| !matches!(sent.ask, Ask::WriteBack(_))).cloned() {
            record(Fact::Note("repeated orders"));
            self.deliver(sent);
        }
    }

    pub fn cancel_last(&self) {
        if let Some(sent) = self.sent.last() {
            record(Fact::Note("cancels"));
            sent.stop.cancel("cancelled by the operator");
        }
    }

    fn deliver(&mut self, Sent { id, ask, force, stop }: Sent) {
        let life = self.firefly.life();
        let Some(agent) = life.agent else { return record(Fact::Note("orders that found no agent")) };
        let task = self.next_task();
        record(Fact::Arrived { task, id: id.clone(), ask: ask.clone(), force });
        let firefly = self.firefly.clone();
        let undoable = self.undoable.clone();
        kernel::spawn(Role { life: life.number, task }, move || {
            let can_be_undone = matches!(ask, Ask::Set { .. } | Ask::Install { .. } | Ask::WriteBack(_));
            let change = carry_out(&firefly, &agent, id, ask, force, &stop).map_err(|cause| format!("{cause:#}"));
            if can_be_undone && let Ok(change) = &change {
                undoable.lock().push(change.id.clone());
            }
            record(Fact::Answered { task, change: change.map(Box::new) });
        });
    }
}

pub fn carry_out(
    firefly: &Firefly,
    agent: &Agent,
    id: ChangeId,
    ask: Ask,
    force: bool,
    stop: &Stop,
) -> anyhow::Result<Change> {
    let policy = &firefly.policy;
    let why = Some("simulated".to_owned());
    let action = match ask {
        Ask::WriteBack(column) => return write_back(firefly, agent, column, stop),
        Ask::Undo(change) if agent.writebacks.owns(&change)? => {
            return agent.writebacks.undo(id, &change, "operator", why, policy, stop);
        }
        Ask::Undo(change) => Action::Undo { change },
        Ask::Set { flags, value, lasting_ms } => Action::SetFlags {
            flags: flags.iter().map(|flag| ((*flag).to_owned(), value.clone())).collect(),
            lasting: lasting_ms.map(Span::millis),
        },
        Ask::Restore(flag) => Action::RestoreFlag { flag: flag.to_owned(), only: None },
        Ask::Install { files, text } => {
            Action::Install { files: files.iter().map(|file| ((*file).to_owned(), text.clone().into())).collect() }
        }
        Ask::Restart => Action::Restart { service: "reason".into() },
    };
    agent.changes.submit(Order { id, by: "operator".into(), why, force, run: None, action }, policy, stop)
}

/// The job is named after its column.
fn write_back(firefly: &Firefly, agent: &Agent, column: usize, stop: &Stop) -> anyhow::Result<Change> {
    let column = COLUMNS[column];
    let job: JobName = column.parse()?;
    let sql = ["a", "b"].map(|table| format!("UPDATE {table} SET {column} = 1"));
    let now = moment::now();
    let order = writeback::Order {
        run: RunId::scheduled(&job, None, now),
        by: "operator".into(),
        spec: toml::from_str(&format!("store = 'cards'\nsql = {sql:?}"))?,
        input: None,
        period: Period { since: now, until: now },
        dry_run: false,
        scheduled: false,
        job,
    };
    let gate = Gate::new(&firefly.policy, Some(column), Some("cards"));
    let out = firefly.in_home("out");
    std::fs::create_dir_all(&out)?;
    let done = agent.writebacks.run(order, &firefly.policy, &gate, &out, stop)?;
    let id = done.result["change"].as_str().context("it had nothing to change")?.parse()?;
    Ok(agent.records.get(&id)?.context("its change is not in the journal")?.change)
}
