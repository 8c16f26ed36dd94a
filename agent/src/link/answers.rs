//! Answering the coordinator's questions: flags, changes, snapshots and inspections.

use std::sync::Arc;

use anyhow::{Context, ensure};
use lantern_jobs::state::State;
use lantern_jobs::stop::Stop;
use lantern_jobs::{moment, sql};
use lantern_proto::v1::answer::Answer;
use lantern_proto::v1::ask::Question;
use lantern_proto::v1::{self, Obstacle, change_action, from_agent, inspect};
use lantern_proto::wire::Broken;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::Courier;
use super::wire::{self, Guard, StreamWire};
use crate::changes::{self, Action, Order};
use crate::daemon::Agent;
use crate::daemon::active::{Handle, Task};
use crate::lifecycle::Turn;
use crate::policy::Policy;
use crate::work::place::{Place, SCRATCH_FOLDER};
use crate::{snapshot, work, writeback};

/// An order that took longer than this to arrive has been given up by the operator.
const ORDER_FRESH_MS: u64 = 25_000;

/// Returns at once. An error in the work is the asker's mistake, unless the answer says otherwise.
pub(super) fn answer(agent: &Arc<Agent>, courier: &Courier, ask: v1::Ask) {
    let stop = Stop::never();
    // Listed here, in the order of arrival, so that a cancel right behind an order finds it.
    let listed = match &ask.question {
        Some(Question::Order(order)) => Some((Task::Change(order.id.clone()), None)),
        Some(Question::TakeSnapshot(take)) => Some((Task::Snapshot(take.ticket.clone()), take.job.clone())),
        _ => None,
    }
    .map(|(task, job)| agent.active.add(task, Handle { stop: stop.clone(), job, writes: None }));
    let (agent, link) = (agent.clone(), courier.clone());
    let work = tokio::task::spawn_blocking(move || {
        let _listed = listed;
        respond(&agent, &link, ask.question, &stop).unwrap_or_else(|cause| Answer::Refused(format!("{cause:#}")))
    });
    let link = courier.clone();
    courier.spawn(async move {
        let answer = work.await.unwrap_or_else(|_| unable("the agent hit a bug; its log has the details"));
        link.send(from_agent::Message::Answer(v1::Answer { id: ask.id, answer: Some(answer) }.bounded())).await;
    });
}

fn unable(reason: impl Into<String>) -> Answer {
    Answer::Unable(work::outcome(State::Failed, reason))
}

fn respond(agent: &Agent, courier: &Courier, question: Option<Question>, stop: &Stop) -> anyhow::Result<Answer> {
    let policy = || agent.policy().map_err(anyhow::Error::msg);
    Ok(match question.context("this agent does not know that request; upgrade it")? {
        Question::Ping(_) => Answer::PongMs(uptime_ms(agent)),
        Question::CancelChange(id) => {
            agent.active.halt(&Task::Change(id), "cancelled by the operator");
            Answer::Done(v1::Done {})
        }
        Question::ReadFlags(read) => Answer::Flags(read_flags(&*policy()?, read.name.as_deref())?),
        Question::Order(order) => change(agent, &*policy()?, order, stop)?,
        Question::Inspect(inspect) => look_at(&*policy()?, inspect.subject.context("nothing to inspect")?)?,
        Question::TakeSnapshot(take) => match agent.admit(take.job.as_deref(), None) {
            Err(held) => Answer::Unable(held),
            Ok(_) if agent.is_draining() => Answer::Unable(work::held(Obstacle::None, "the agent is shutting down")),
            Ok(policy) => send_snapshot(agent, courier, &policy, &take, stop)?,
        },
    })
}

fn uptime_ms(agent: &Agent) -> u64 {
    agent.started.elapsed().as_millis() as u64
}

fn read_flags(policy: &Policy, only: Option<&str>) -> anyhow::Result<v1::Flags> {
    only.map(|name| policy.flag(name)).transpose()?;
    let flags = policy.flags.iter().filter(|(name, _)| only.is_none_or(|only| only == *name)).map(|(name, flag)| {
        let value = changes::read_flag(policy, name);
        v1::Flag {
            flag: name.clone(),
            error: value.as_ref().err().map(|cause| format!("{cause:#}")),
            value: value.unwrap_or_default(),
            read_at: moment::now().to_string(),
            values: flag.values.iter().map(|value| value.0.clone()).collect(),
            file: flag.file.display().to_string(),
            restart: flag.restart.clone(),
        }
    });
    Ok(v1::Flags { flags: flags.collect() })
}

fn change(agent: &Agent, policy: &Policy, order: v1::ChangeOrder, stop: &Stop) -> anyhow::Result<Answer> {
    if uptime_ms(agent).abs_diff(order.pong_ms) > ORDER_FRESH_MS {
        return Ok(unable("the order took too long to reach the agent, so nothing was changed"));
    }
    if agent.is_draining() {
        return Ok(unable("the agent is shutting down, so nothing was changed"));
    }
    let action = match order
        .action
        .and_then(|action| action.action)
        .context("this agent does not know that change; upgrade it")?
    {
        change_action::Action::SetFlag(set) => Action::SetFlag {
            flag: set.flag,
            value: set.value,
            lasting: set.lasting.as_deref().map(str::parse).transpose()?,
        },
        change_action::Action::RestoreFlag(flag) => Action::RestoreFlag { flag },
        change_action::Action::Restart(service) => Action::Restart { service },
        change_action::Action::Install(install) => {
            Action::Install { files: install.files.into_iter().map(|file| (file.name, file.content.into())).collect() }
        }
        change_action::Action::Undo(change) => Action::Undo { change: change.parse()? },
    };
    let order = Order { id: order.id.parse()?, by: order.by, why: order.why, force: order.force, action };
    let ended = match &order.action {
        Action::Undo { change } if agent.writebacks.owns(change)? => {
            agent.writebacks.undo(order.id, change, &order.by, order.why, policy, stop)?
        }
        _ => agent.changes.submit(order, policy, stop)?,
    };
    agent.refresh_offer();
    // The operator hears of a change through the journal, which a full disk can keep it out of.
    if !agent.records.get(&ended.id)?.is_some_and(|record| record.change.state.has_ended()) {
        return Ok(unable(ended.outcome));
    }
    Ok(Answer::Done(v1::Done {}))
}

fn send_snapshot(
    agent: &Agent,
    courier: &Courier,
    policy: &Policy,
    take: &v1::TakeSnapshot,
    stop: &Stop,
) -> anyhow::Result<Answer> {
    let store = policy.store(&take.store)?;
    let mut guard = Guard { stop: stop.clone(), alive: courier.alive(), runtime: tokio::runtime::Handle::current() };
    let (outbound, queue) = mpsc::channel(wire::QUEUE);
    let mut request = tonic::Request::new(ReceiverStream::new(queue));
    request.metadata_mut().insert(lantern_proto::TICKET_HEADER, take.ticket.parse()?);
    let opening = async {
        let _call = courier.call().await;
        courier.bulk().send_snapshot(request).await
    };
    let sent = guard.wait(opening).and_then(|opened| {
        let inbound = opened.map_err(|_| wire::broken())?.into_inner();
        snapshot::send(
            &store.path,
            &agent.home.join(SCRATCH_FOLDER),
            &mut StreamWire { outbound, inbound, guard },
            stop,
        )
    });
    Ok(match sent {
        Ok(()) => {
            Answer::Columns(v1::Columns { tables: Vec::new(), timezone: store.timezone.clone().unwrap_or_default() })
        }
        Err(error) if error.is::<Broken>() || agent.is_draining() => {
            Answer::Unable(work::outcome(State::Lost, wire::broken().0))
        }
        Err(error) => Answer::Unable(work::outcome_of_error(&error, stop)),
    })
}

fn look_at(policy: &Policy, subject: inspect::Subject) -> anyhow::Result<Answer> {
    match subject {
        inspect::Subject::Command(command) => {
            let place = Place::of(&policy.home, &Turn { run: "inspection".parse()?, number: 0 });
            work::command::ensure_startable(&work::command::program(policy, &command, &place)?)?;
        }
        inspect::Subject::WritebackSpecJson(spec) => writeback::inspect(&serde_json::from_str(&spec)?, policy)?,
        inspect::Subject::Store(name) => return Ok(Answer::Columns(columns(policy, &name)?)),
    }
    Ok(Answer::Done(v1::Done {}))
}

fn columns(policy: &Policy, name: &str) -> anyhow::Result<v1::Columns> {
    let store = policy.store(name)?;
    let timezone = store.timezone.clone().unwrap_or_default();
    if snapshot::is_log(&store.path) {
        ensure!(store.path.is_file(), "{} does not exist", store.path.display());
        let log = v1::Table { name: "log".into(), columns: vec!["line".into(), "json".into()] };
        return Ok(v1::Columns { tables: vec![log], timezone });
    }
    let database = snapshot::open_read_only(&store.path)?;
    let names = |query: &str| -> rusqlite::Result<Vec<String>> {
        database.prepare(query)?.query_map([], |row| row.get(0))?.collect()
    };
    let tables = names("SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'");
    let tables = tables.map_err(sql::explain)?.into_iter().filter_map(|name| {
        // A virtual table whose module is not loaded cannot be read by a job either.
        let columns = names(&format!("SELECT name FROM pragma_table_xinfo('{}')", name.replace('\'', "''"))).ok()?;
        Some(v1::Table { name, columns })
    });
    Ok(v1::Columns { tables: tables.collect(), timezone })
}
