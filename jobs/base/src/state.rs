//! The states of a run or a change.

use std::fmt;
use std::str::FromStr;

use anyhow::Context;
use lantern_proto::v1::RunState;
use serde::{Deserialize, Serialize};

use crate::stop::Halt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Waiting,
    Running,
    Succeeded,
    Failed,
    TimedOut,
    Cancelled,
    Skipped,
    Void,
    Lost,
}

impl State {
    pub const ALL: [Self; 9] = [
        Self::Waiting,
        Self::Running,
        Self::Succeeded,
        Self::Failed,
        Self::TimedOut,
        Self::Cancelled,
        Self::Skipped,
        Self::Void,
        Self::Lost,
    ];

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Waiting | Self::Running)
    }

    /// It ended without doing what it was for, and not because anyone wanted that.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut | Self::Lost | Self::Void)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::Cancelled => "cancelled",
            Self::Skipped => "skipped",
            Self::Void => "void",
            Self::Lost => "lost",
        }
    }
}

impl From<&Halt> for State {
    fn from(halt: &Halt) -> Self {
        match halt {
            Halt::TimedOut(_) => Self::TimedOut,
            Halt::Cancelled(_) | Halt::ShutDown => Self::Cancelled,
        }
    }
}

impl From<State> for RunState {
    fn from(state: State) -> Self {
        match state {
            State::Waiting => Self::Waiting,
            State::Running => Self::Running,
            State::Succeeded => Self::Succeeded,
            State::Failed => Self::Failed,
            State::TimedOut => Self::TimedOut,
            State::Cancelled => Self::Cancelled,
            State::Skipped => Self::Skipped,
            State::Void => Self::Void,
            State::Lost => Self::Lost,
        }
    }
}

impl FromStr for State {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        Self::ALL.into_iter().find(|state| state.as_str() == text).with_context(|| format!("{text:?} is not a state"))
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
