//! How a piece of work ended, as it is reported.

use lantern_proto::v1::{Obstacle, Outcome};

use crate::state::State;
use crate::stop::{Halt, Stop};

pub fn new(state: State, reason: impl Into<String>) -> Outcome {
    Outcome { state: state.to_string(), reason: reason.into(), ..Outcome::default() }
}

pub fn succeeded(outcome: &Outcome) -> bool {
    outcome.state == State::Succeeded.as_str()
}

/// Nothing was started.
pub fn held(obstacle: Obstacle, reason: impl Into<String>) -> Outcome {
    Outcome { obstacle: obstacle.into(), ..new(State::Waiting, reason) }
}

/// Work that was told to stop fails in many ways, such as an interrupted query. The stop is the cause.
pub fn of_error(error: &anyhow::Error, stop: &Stop) -> Outcome {
    match error.downcast_ref::<Halt>().cloned().or_else(|| stop.check().err()) {
        Some(halt) => new(State::from(&halt), halt.to_string()),
        None => new(State::Failed, format!("{error:#}")),
    }
}

/// The work is done, but something that it produced could not be kept.
pub fn spoil(outcome: &mut Outcome, cause: &str) {
    outcome.reason = format!("{}, but {cause}", outcome.reason);
    if succeeded(outcome) {
        outcome.state = State::Failed.to_string();
    }
}
