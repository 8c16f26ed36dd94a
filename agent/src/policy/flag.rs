//! `[flags.NAME]`.

use std::path::PathBuf;

use lantern_base::config::Scalar;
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
