//! `[flags.NAME]`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use lantern_base::config::{self, Invalid, Scalar};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::flags::{Format, JsonType, Key};
use crate::symlinks;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Flag {
    pub file: PathBuf,
    /// By the file's name unless set.
    pub format: Option<Format>,
    /// Dots reach into objects, tables, mappings and sections.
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
    /// The key, with the format of its file.
    pub fn key(&self) -> Key {
        match self.format {
            _ if self.is_switch => Key::of_switch(&self.key),
            Some(format) => Key::in_format(format, &self.key),
            None => Key::new(&self.file, &self.key),
        }
    }

    /// Not a fault of the entry, which would also stop the undo of a change that is on record.
    pub fn ensure_format(&self) -> anyhow::Result<()> {
        self.key().ensure_format().with_context(|| format!("cannot edit {}", self.file.display()))
    }

    /// Sets each of the values in a copy of the file's text, if it has a format.
    pub fn rehearse(&self) -> anyhow::Result<()> {
        if self.ensure_format().is_err() {
            return Ok(());
        }
        let shown = self.file.display();
        let mut text = Vec::new();
        if self.file.is_file() {
            text = std::fs::read(symlinks::resolve(&self.file)?).with_context(|| format!("cannot read {shown}"))?;
        }
        let values: Vec<&str> = self.values.iter().map(|value| value.0.as_str()).collect();
        for value in &values {
            self.key().set(&text, value, JsonType::fitting(&values)).with_context(|| format!("cannot edit {shown}"))?;
        }
        Ok(())
    }

    /// Runs once the paths are resolved and `is_switch` is set. An error's key is one within this entry.
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        if self.values.is_empty() || self.key.is_empty() {
            let key = if self.key.is_empty() { "key" } else { "values" };
            return Err(Invalid::new(key, "a flag needs a `key` and at least one of `values`"));
        }
        if self.is_switch && self.format.is_some_and(|format| format != Format::Json) {
            return Err(Invalid::new(
                "format",
                "the file is an off switch, which is JSON or one word; remove `format`",
            ));
        }
        Ok(())
    }

    pub(super) fn resolve_paths(&mut self, home: &Path) {
        self.file = config::resolve(home, &self.file);
    }
}
