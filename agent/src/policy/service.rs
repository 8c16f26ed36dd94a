//! `[services.NAME]`.

use lantern_base::config::{Invalid, Scalar};
use lantern_base::span::Span;
use schemars::JsonSchema;
use serde::Deserialize;

use super::command::names_a_program;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Service {
    /// Exit 0: busy. Exit 1: idle. Anything else: unknown, so wait.
    pub busy: Option<Vec<String>>,
    /// How long it must be idle without a break. 10s unless set.
    pub quiet: Option<Span>,
    /// How long to wait for that before giving up. 30m unless set.
    pub wait: Option<Span>,
    pub restart: Vec<String>,
    /// Exit 0: healthy.
    pub health: Option<Vec<String>>,
    /// How long `health` has to start passing. 30s unless set.
    pub health_wait: Option<Span>,
    /// How long `health` must then pass without a break. 5s unless set.
    pub health_hold: Option<Span>,
    /// Whom its commands run as, by name or number. Unless set, the owner of the program, script or folder.
    pub user: Option<Scalar>,
}

impl Service {
    pub fn user(&self) -> Option<&str> {
        self.user.as_ref().map(|user| user.0.as_str())
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        names_a_program("restart", Some(&self.restart))?;
        names_a_program("busy", self.busy.as_ref())?;
        names_a_program("health", self.health.as_ref())
    }
}
