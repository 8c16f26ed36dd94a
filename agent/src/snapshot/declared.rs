//! A store as `agent.toml` gives it, and whether that is a database or files.

use std::path::{Path, PathBuf};

use lantern_jobs::stores::Format;

use super::files::Selection;

#[derive(Debug, Clone)]
pub struct Declared {
    pub path: PathBuf,
    pub format: Option<Format>,
    pub rotated: Option<bool>,
}

pub enum StoreKind<'a> {
    Database(&'a Path),
    Files(Selection),
}

impl Declared {
    /// With all else left to the defaults.
    pub fn at(path: &Path) -> Self {
        Self { path: path.to_owned(), format: None, rotated: None }
    }

    /// As things stand on the disk now. A database can have any name that no other format claims.
    pub fn kind(&self) -> anyhow::Result<StoreKind<'_>> {
        let selection = Selection::of(&self.path, self.format, self.rotated)?;
        Ok(selection.map_or(StoreKind::Database(&self.path), StoreKind::Files))
    }
}
