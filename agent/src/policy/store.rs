//! `[stores.NAME]`.

use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use lantern_base::config::{self, Invalid, one_or_many};
use lantern_base::moment;
use lantern_jobs::stores::Format;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::snapshot::Declared;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Store {
    /// An SQLite database, a log, a glob or a folder.
    pub path: PathBuf,
    /// Unless set, the files' names tell.
    pub format: Option<Format>,
    /// Whether a log's rotated parts are read with it. Unless set, they are, except in a glob.
    pub rotated: Option<bool>,
    /// The zone of timestamps stored without an offset. UTC unless set.
    pub timezone: Option<String>,
    /// The columns that a write-back may update, as `table.column`.
    #[serde(default, deserialize_with = "one_or_many")]
    pub writable: Vec<String>,
    /// The application's own triggers that a write-back may fire, by name.
    #[serde(default, deserialize_with = "one_or_many")]
    pub allow_triggers: Vec<String>,
    /// SQLite extensions to load for write-backs and their undo.
    #[serde(default, deserialize_with = "one_or_many")]
    pub extensions: Vec<PathBuf>,
    /// Whether the application turns `PRAGMA foreign_keys` on. Unless set, a write-back breaks no key that is whole.
    pub foreign_keys: Option<bool>,
    /// Stops every write to this store.
    pub off_switch: Option<PathBuf>,
}

impl Store {
    /// An error's key is one within this entry.
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        self.zone().map_err(|cause| Invalid::new("timezone", cause))?;
        // Only with a `*` is the path surely a glob. To tell otherwise takes a look at a disk, which may hang.
        if self.path.to_string_lossy().contains('*') {
            self.declared().kind().map_err(|cause| Invalid::new("path", cause))?;
        }
        if let Some(column) = self.writable.iter().find(|column| !column.contains('.')) {
            return Err(Invalid::new("writable", format!("{column:?} must be table.column")));
        }
        Ok(())
    }

    pub(super) fn resolve_paths(&mut self, home: &Path) {
        self.path = config::resolve(home, &self.path);
        self.extensions = self.extensions.iter().map(|extension| config::resolve(home, extension)).collect();
        self.off_switch = self.off_switch.as_ref().map(|switch| config::resolve(home, switch));
    }

    pub fn declared(&self) -> Declared {
        Declared { path: self.path.clone(), format: self.format, rotated: self.rotated }
    }

    pub fn zone(&self) -> anyhow::Result<TimeZone> {
        self.timezone.as_deref().map_or(Ok(TimeZone::UTC), moment::zone)
    }
}
