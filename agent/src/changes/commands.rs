//! What runs a change's short commands: `check`, `busy`, `restart` and `health`.

use lantern_base::stop::Stop;
use lantern_host::process::{Captured, Program, Supervisors};

pub trait Commands: Send + Sync {
    /// Runs the program to its end. If `stop` ends it, the error is the `Halt`.
    fn capture(&self, program: &Program, stop: &Stop) -> anyhow::Result<Captured>;
}

impl Commands for Supervisors {
    fn capture(&self, program: &Program, stop: &Stop) -> anyhow::Result<Captured> {
        Self::capture(self, program, stop)
    }
}
