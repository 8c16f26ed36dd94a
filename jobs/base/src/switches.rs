//! What the agent and the coordinator both say of an off switch that stops work.

use lantern_proto::v1::{self, SwitchState};

use crate::names::glob_matches;

pub const MASTER_IS_OFF: &str = "the agent's master switch is off; `lantern-agent on`, on that machine, clears it";

pub fn off_reason(file: &str) -> String {
    format!("the off switch {file} is off")
}

pub fn unclear_reason(file: &str, cause: &str) -> String {
    format!("the off switch {file} is unclear: {cause}")
}

/// How a switch stands. What cannot be understood is unclear.
pub fn state(switch: &v1::Switch) -> SwitchState {
    match (switch.state(), switch.position.as_str()) {
        (SwitchState::Unspecified, "on") => SwitchState::On,
        (SwitchState::Unspecified, "shadow") => SwitchState::Shadow,
        (SwitchState::Unspecified, "off") => SwitchState::Off,
        (SwitchState::Unspecified, _) => SwitchState::Unclear,
        (state, _) => state,
    }
}

/// Why this job would be stopped, going by an agent's offer. The agent itself always reads the files again.
pub fn obstacle(offer: &v1::Offer, job: &str, writes: Option<&str>) -> Option<String> {
    if offer.master_off {
        return Some(MASTER_IS_OFF.to_owned());
    }
    let applies = |switch: &&v1::Switch| glob_matches(&switch.jobs, job) || writes == Some(&switch.store);
    offer.switches.iter().filter(applies).find_map(|switch| match &switch.cause {
        Some(cause) => Some(unclear_reason(&switch.file, cause)),
        None if state(switch) == SwitchState::Off => Some(off_reason(&switch.file)),
        None => None,
    })
}
