//! What a kind's work can do to an agent's flags and changes, through the bench.

use lantern_base::names::ChangeId;
use lantern_proto::v1::Outcome;

/// A flag that is this run's alone. It goes back as it was when this is dropped, or when the bench falls silent.
pub trait HeldFlag {
    /// Returns once the flag has the value, and its service is healthy on it.
    fn set(&mut self, value: &str, why: &str) -> anyhow::Result<ChangeId>;

    /// Fails unless the agent has seen the flag keep its value since the last set.
    fn confirm(&self) -> anyhow::Result<()>;

    /// Has the flag put back, and waits a while for that.
    fn release(self: Box<Self>) -> Released;
}

pub struct Released {
    /// How the hold had ended by itself, if it had. It stops the run's program too.
    pub broken: Option<Outcome>,
    pub flag: FlagAfter,
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum FlagAfter {
    /// Or a later order has taken it over.
    Back,
    /// It is back, and its service did not come up again, for this cause.
    Unhealthy(String),
    /// The agent is away or waits for a busy service, and will put it back by itself.
    NotBackYet,
}

impl FlagAfter {
    /// Whether the service can be trusted with another change.
    pub fn is_sound(&self) -> bool {
        !matches!(self, Self::Unhealthy(_))
    }
}

/// The run must end in this way.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.reason)]
pub struct Interrupted(pub Outcome);

/// What came of acting on a decision.
pub enum Acted {
    Made {
        change: ChangeId,
        /// In the agent's words.
        outcome: String,
    },
    /// A later order stands in the way, as these words tell.
    GaveWay(String),
}

/// The change that a run follows, as it stands now.
pub struct FollowedChange {
    pub id: ChangeId,
    pub undone_by: Option<ChangeId>,
    /// The later set that has given the flag another value, and stands.
    pub replaced_by: Option<ChangeId>,
}
