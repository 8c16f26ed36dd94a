//! A store's SQLite extensions, found under the agent's rule for links.

use std::path::Path;

use anyhow::Context;
use lantern_jobs::sql::Extension;
use rusqlite::Connection;

use crate::symlinks;

pub fn load(connection: &Connection, declared: &Path) -> anyhow::Result<()> {
    let loaded = locate(declared).and_then(|extension| extension.load(connection));
    loaded.with_context(|| format!("cannot load the extension {}", declared.display()))
}

pub fn locate(declared: &Path) -> anyhow::Result<Extension> {
    Extension::locate(declared, symlinks::resolve)
}
