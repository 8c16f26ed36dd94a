//! What the bench says of an agent that breaks the snapshot protocol.

use anyhow::anyhow;

pub fn refusal(fault: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("the agent broke the snapshot protocol: {fault}; check that it is an unaltered lantern-agent")
}
