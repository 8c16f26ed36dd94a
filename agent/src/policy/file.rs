//! `[files.NAME]`.

use std::path::{Path, PathBuf};

use lantern_base::config::{self, Invalid, Scalar};
use schemars::JsonSchema;
use serde::Deserialize;

use super::command::names_a_program;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub path: PathBuf,
    /// Run on the candidate, for which `{}` stands, before it goes live.
    pub check: Option<Vec<String>>,
    /// The service to restart after an install.
    pub restart: Option<String>,
    /// Whom `check` runs as, by name or number. Unless set, the owner of the program, script or folder.
    pub user: Option<Scalar>,
}

impl File {
    pub fn user(&self) -> Option<&str> {
        self.user.as_ref().map(|user| user.0.as_str())
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        names_a_program("check", self.check.as_ref())
    }

    pub(super) fn resolve_paths(&mut self, home: &Path) {
        self.path = config::resolve(home, &self.path);
    }
}
