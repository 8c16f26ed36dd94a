//! `[flags.NAME]`.

use std::path::{Path, PathBuf};

use lantern_base::config::{self, Invalid, Scalar};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Flag {
    /// JSON if the name ends in `.json` or the file is an off switch, else `KEY=value` lines.
    pub file: PathBuf,
    /// Dots reach into nested JSON.
    pub key: String,
    /// The values that may be set.
    pub values: Vec<Scalar>,
    /// The service to restart after a change.
    pub restart: Option<String>,
    /// Its file is one of this policy's off switches.
    #[serde(skip)]
    pub is_switch: bool,
}

impl Flag {
    /// Runs once the paths are resolved and `is_switch` is set. An error's key is one within this entry.
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        if self.values.is_empty() || self.key.is_empty() {
            let key = if self.key.is_empty() { "key" } else { "values" };
            return Err(Invalid::new(key, "a flag needs a `key` and at least one of `values`"));
        }
        Ok(())
    }

    pub(super) fn resolve_paths(&mut self, home: &Path) {
        self.file = config::resolve(home, &self.file);
    }
}
