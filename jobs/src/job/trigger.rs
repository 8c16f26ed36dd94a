//! What makes a job due.

use std::fmt;

use jiff::Timestamp;
use lantern_base::names::{JobName, Target};
use lantern_base::span::Span;
use lantern_base::state::State;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::calendar::Calendar;

#[derive(Debug, Clone)]
pub enum Trigger {
    ByHand,
    Repeating(Calendar),
    At(Timestamp),
    /// Each delay after each event that it follows. With `at`: once, when both hold.
    After {
        followed: Followed,
        delays: Vec<Span>,
        at: Option<Timestamp>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Followed {
    Job(JobName, On),
    /// A flag or a file.
    Change(Target),
}

/// Which ends of a job's runs are followed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum On {
    #[default]
    Success,
    /// Failed, timed out, lost or void.
    Failure,
    /// A success, a failure, or a cancel after it had started.
    End,
}

impl On {
    pub const ALL: [Self; 3] = [Self::Success, Self::Failure, Self::End];

    pub fn covers(self, state: State, had_started: bool) -> bool {
        match state {
            State::Succeeded => self != Self::Failure,
            State::Failed | State::TimedOut | State::Lost | State::Void => self != Self::Success,
            State::Cancelled => self == Self::End && had_started,
            State::Skipped | State::Waiting | State::Running => false,
        }
    }
}

impl Trigger {
    /// The job that it follows.
    pub fn leader(&self) -> Option<(&JobName, On)> {
        match self.followed()? {
            Followed::Job(job, on) => Some((job, *on)),
            Followed::Change(_) => None,
        }
    }

    pub fn followed(&self) -> Option<&Followed> {
        match self {
            Self::After { followed, .. } => Some(followed),
            _ => None,
        }
    }

    pub fn at(&self) -> Option<Timestamp> {
        match self {
            Self::At(at) => Some(*at),
            Self::After { at, .. } => *at,
            Self::ByHand | Self::Repeating(_) => None,
        }
    }

    /// The due times after `from` that the file alone decides.
    pub fn known_after(&self, from: Timestamp, count: usize) -> Vec<Timestamp> {
        match self {
            Self::Repeating(calendar) => calendar.after(from).take(count).collect(),
            _ => self.at().into_iter().filter(|at| *at > from).take(count).collect(),
        }
    }
}

/// Two triggers that read the same are the same schedule.
impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ByHand => f.write_str("by hand"),
            Self::Repeating(calendar) => calendar.fmt(f),
            Self::At(at) => write!(f, "once at {at}"),
            Self::After { followed, delays, at } => {
                if let Some(at) = at {
                    write!(f, "once, from {at} and ")?;
                }
                let delays: Vec<String> = delays.iter().map(Span::to_string).collect();
                write!(f, "{} after {followed}", delays.join(", "))
            }
        }
    }
}

impl fmt::Display for Followed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Job(job, On::Success) => write!(f, "a success of {job}"),
            Self::Job(job, On::Failure) => write!(f, "a failure of {job}"),
            Self::Job(job, On::End) => write!(f, "an end of {job}"),
            Self::Change(target) => write!(f, "a change to {target}"),
        }
    }
}
