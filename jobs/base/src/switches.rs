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
    over(offer, job, writes).find_map(|switch| match &switch.cause {
        Some(cause) => Some(unclear_reason(&switch.file, cause)),
        None if state(switch) == SwitchState::Off => Some(off_reason(&switch.file)),
        None => None,
    })
}

/// The file of a switch that lets this write-back only rehearse.
pub fn shadow<'a>(offer: &'a v1::Offer, job: &'a str, writes: &'a str) -> Option<&'a str> {
    over(offer, job, Some(writes)).find(|switch| state(switch) == SwitchState::Shadow).map(|switch| &*switch.file)
}

fn over<'a>(offer: &'a v1::Offer, job: &'a str, writes: Option<&'a str>) -> impl Iterator<Item = &'a v1::Switch> {
    offer.switches.iter().filter(move |switch| glob_matches(&switch.jobs, job) || writes == Some(&switch.store))
}
