//! Which dispatch of which run.

use std::fmt;

use lantern_base::names::RunId;
use lantern_proto::v1;

/// One dispatch of a run. A run that was handed back unstarted gets a new dispatch but no new attempt.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dispatch {
    pub run: RunId,
    pub number: u32,
}

impl Dispatch {
    /// `None` for a message without a well-formed dispatch.
    pub fn read(message: Option<&v1::Dispatch>) -> Option<Self> {
        message.and_then(|dispatch| Some(Self { run: dispatch.run.parse().ok()?, number: dispatch.number }))
    }

    pub fn message(&self) -> v1::Dispatch {
        v1::Dispatch { run: self.run.to_string(), number: self.number }
    }
}

impl fmt::Display for Dispatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.run, self.number)
    }
}
