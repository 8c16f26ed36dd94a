//! `[commands.NAME]`.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use lantern_base::config::{self, Invalid, Scalar};
use schemars::JsonSchema;
use serde::Deserialize;

use super::pattern::Pattern;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Command {
    /// The program and its arguments, in which `{name}` stands for a parameter.
    pub argv: Vec<String>,
    pub cwd: Option<PathBuf>,
    /// Each parameter, and the regular expression that its whole value must match.
    #[serde(default)]
    pub params: IndexMap<String, String>,
    /// The kernel refuses writes outside `$LANTERN_OUT` and `$TMPDIR`.
    #[serde(default)]
    pub read_only: bool,
    /// Variables to set for the command.
    #[serde(default)]
    pub env: IndexMap<String, Scalar>,
    /// Whom it runs as, by name or number. Unless set, the owner of the program, script or folder.
    pub user: Option<Scalar>,
}

impl Command {
    pub fn user(&self) -> Option<&str> {
        self.user.as_ref().map(|user| user.0.as_str())
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        names_a_program("argv", Some(&self.argv))?;
        for (param, pattern) in &self.params {
            Pattern::parse(pattern).map_err(|cause| Invalid::new(format!("params.{param}"), cause))?;
        }
        Ok(())
    }

    pub(super) fn resolve_paths(&mut self, home: &Path) {
        self.cwd = self.cwd.as_ref().map(|cwd| config::resolve(home, cwd));
    }
}

pub(super) fn names_a_program(key: &str, argv: Option<&Vec<String>>) -> Result<(), Invalid> {
    match argv {
        Some(argv) if argv.is_empty() => Err(Invalid::new(key, "the list is empty; start it with the program to run")),
        _ => Ok(()),
    }
}
