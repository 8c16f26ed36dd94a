//! Which dispatch of which run.

use std::fmt;

use lantern_base::names::RunId;
use lantern_proto::v1;

/// One dispatch of a run. A run that was handed back unstarted gets a new turn but no new attempt.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Turn {
    pub run: RunId,
    pub number: u32,
}

impl Turn {
    /// `None` for a message without a well-formed turn.
    pub fn read(message: Option<&v1::Turn>) -> Option<Self> {
        message.and_then(|turn| Some(Self { run: turn.run.parse().ok()?, number: turn.number }))
    }

    pub fn message(&self) -> v1::Turn {
        v1::Turn { run: self.run.to_string(), number: self.number }
    }
}

impl fmt::Display for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.run, self.number)
    }
}
