//! Doing one turn's work on this machine, from the switches to the outcome.

pub mod command;
pub mod log;
pub mod place;
pub mod spares;

use anyhow::Context;
use lantern_jobs::moment::from_ms;
use lantern_jobs::period::Period;
use lantern_jobs::state::State;
use lantern_jobs::stop::{Halt, Stop};
use lantern_jobs::writeback::Spec;
use lantern_proto::v1::start::Work;
use lantern_proto::v1::{self, Obstacle, Outcome};

use crate::daemon::Agent;
use crate::gate::{Closed, Gate};
use crate::lifecycle::Turn;
use crate::policy::Policy;
use crate::writeback;
use place::Place;

pub fn outcome(state: State, reason: impl Into<String>) -> Outcome {
    Outcome { state: state.to_string(), reason: reason.into(), ..Outcome::default() }
}

/// Nothing was started.
pub fn held(obstacle: Obstacle, reason: impl Into<String>) -> Outcome {
    Outcome { obstacle: obstacle.into(), ..outcome(State::Waiting, reason) }
}

pub fn held_by(closed: Closed) -> Outcome {
    held(if closed.unclear { Obstacle::SwitchUnclear } else { Obstacle::SwitchOff }, closed.reason)
}

/// Work that was told to stop fails in many ways, such as an interrupted query. The stop is the cause.
pub fn outcome_of_error(error: &anyhow::Error, stop: &Stop) -> Outcome {
    match error.downcast_ref::<Halt>().cloned().or_else(|| stop.check().err()) {
        Some(halt) => outcome(State::from(&halt), halt.to_string()),
        None => outcome(State::Failed, format!("{error:#}")),
    }
}

/// The store that a start would write to.
pub fn written_store(start: &v1::Start) -> Option<String> {
    let Some(Work::Writeback(work)) = &start.work else { return None };
    serde_json::from_str::<Spec>(&work.spec_json).ok().map(|spec| spec.store)
}

pub fn perform(agent: &Agent, turn: &Turn, start: &v1::Start, stop: &Stop) -> Outcome {
    let policy = match agent.admit(Some(&start.job), written_store(start).as_deref()) {
        Ok(policy) => policy,
        Err(held) => return held,
    };
    let place = Place::of(&agent.home, turn);
    let done = agent.spares.prepare(&start.job, &place).and_then(|()| {
        match start.work.as_ref().context("this agent does not know that kind of work; upgrade it")? {
            Work::Command(work) => {
                let mut program = command::program(&policy, work, &place)?;
                place.brief(&mut program, turn, from_ms(start.scheduled_at_ms));
                command::run(&agent.keepers, &program, start.dry_run, &place, stop)
            }
            Work::Writeback(work) => write_back(agent, &policy, turn, start, work, stop),
        }
    });
    let mut outcome = done.unwrap_or_else(|error| outcome_of_error(&error, stop));
    let is_spare = outcome.state == State::Succeeded.as_str() && agent.spares.keep(&start.job, &place);
    if !is_spare && let Err(cause) = place.seal() {
        spoil(&mut outcome, &format!("{cause:#}"));
    }
    outcome
}

/// The work is done, but something that it produced could not be kept.
pub fn spoil(outcome: &mut Outcome, cause: &str) {
    outcome.reason = format!("{}, but {cause}", outcome.reason);
    if outcome.state == State::Succeeded.as_str() {
        outcome.state = State::Failed.to_string();
    }
}

fn write_back(
    agent: &Agent,
    policy: &Policy,
    turn: &Turn,
    start: &v1::Start,
    work: &v1::WritebackWork,
    stop: &Stop,
) -> anyhow::Result<Outcome> {
    let unreadable = "this agent cannot read the write-back's definition; upgrade it";
    let order = writeback::Order {
        job: start.job.parse()?,
        run: turn.run.clone(),
        by: work.by.clone(),
        spec: serde_json::from_str(&work.spec_json).context(unreadable)?,
        input: work.input_json.as_deref().map(serde_json::from_str).transpose().context(unreadable)?,
        period: Period { since: from_ms(work.since_ms), until: from_ms(work.until_ms) },
        dry_run: start.dry_run,
        scheduled: work.scheduled,
    };
    let gate = Gate::new(policy, Some(&start.job), Some(&order.spec.store));
    let done = agent.writebacks.run(order, policy, &gate, &Place::of(&agent.home, turn).out(), stop)?;
    Ok(Outcome { result_json: Some(done.result.to_string()), ..outcome(State::Succeeded, done.summary) })
}
