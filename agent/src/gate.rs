//! The off switches that stand before a piece of work, read afresh on every question.

use std::path::{Path, PathBuf};

use lantern_base::names::glob_matches;
use lantern_base::outcome;
pub use lantern_base::switches::MASTER_IS_OFF;
use lantern_base::switches::{off_reason, unclear_reason};
use lantern_proto::v1::{Obstacle, Outcome};

use crate::policy::{Fault, Policy, Section};
use crate::switch::{self, Position};

/// The file whose presence in the home is the master switch being off.
pub const MASTER_FILE: &str = "OFF";

/// A switch forbids the work.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Closed {
    pub reason: String,
    pub unclear: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Open {
    Live,
    /// A write-back may only rehearse.
    Shadow,
}

#[derive(Debug, Clone)]
pub struct Gate {
    home: PathBuf,
    files: Vec<PathBuf>,
    /// In the entry of the store to be written, whose switch is therefore unknown.
    fault: Option<Fault>,
}

impl Gate {
    /// The master switch, the switches of `job`, and that of the store to be written.
    pub fn new(policy: &Policy, job: Option<&str>, writes: Option<&str>) -> Self {
        let of_job =
            policy.off_switches.iter().filter(|(pattern, _)| job.is_some_and(|job| glob_matches(pattern, job)));
        let of_store = writes.and_then(|store| policy.stores.get(store)?.off_switch.as_ref());
        Self {
            home: policy.home.clone(),
            files: of_job.map(|(_, file)| file).chain(of_store).cloned().collect(),
            fault: writes.and_then(|store| policy.fault(Section::Store, store)).cloned(),
        }
    }

    pub fn read(&self) -> Result<Open, Closed> {
        if master_is_off(&self.home) {
            return Err(Closed { reason: MASTER_IS_OFF.into(), unclear: false });
        }
        if let Some(fault) = &self.fault {
            return Err(Closed { reason: fault.to_string(), unclear: true });
        }
        let strictest = self.files.iter().map(|file| (switch::read(file), file)).max();
        strictest.map_or(Ok(Open::Live), |(position, file)| passage(&position, &file.to_string_lossy()))
    }
}

/// What a switch in this position lets through.
fn passage(position: &Position, file: &str) -> Result<Open, Closed> {
    match position {
        Position::On => Ok(Open::Live),
        Position::Shadow => Ok(Open::Shadow),
        Position::Off => Err(Closed { reason: off_reason(file), unclear: false }),
        Position::Unclear(cause) => Err(Closed { reason: unclear_reason(file, cause), unclear: true }),
    }
}

pub fn held_by(closed: Closed) -> Outcome {
    outcome::held(if closed.unclear { Obstacle::SwitchUnclear } else { Obstacle::SwitchOff }, closed.reason)
}

/// Only a file that is known to be absent means on.
pub fn master_is_off(home: &Path) -> bool {
    !home.join(MASTER_FILE).symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}
