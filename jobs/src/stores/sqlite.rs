//! A store that is an SQLite database.

use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;

use super::vfs::Mount;
use super::{Contents, Image};
use crate::sql;

pub const MAGIC: &[u8; 16] = b"SQLite format 3\0";
const SMALLEST_PAGE_BYTES: u64 = 512;

pub(super) fn check_size(bytes: u64) -> anyhow::Result<()> {
    ensure!(bytes > 0 && bytes.is_multiple_of(SMALLEST_PAGE_BYTES), "it offered a size that no SQLite database has");
    Ok(())
}

pub(super) fn check_start(start: &[u8]) -> anyhow::Result<()> {
    ensure!(start.starts_with(MAGIC), "what it sent is not an SQLite database");
    Ok(())
}

/// A database that is read where its pages lie.
pub(super) struct InImage {
    bytes: u64,
    mount: Mount,
}

impl InImage {
    pub fn new(image: Arc<dyn Image>) -> anyhow::Result<Self> {
        Ok(Self { bytes: image.bytes(), mount: Mount::new(image)? })
    }
}

impl Contents for InImage {
    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn uri(&self) -> String {
        self.mount.uri()
    }
}

/// A database in a file that nothing changes any more.
pub fn in_file(path: &Path) -> anyhow::Result<Arc<dyn Contents>> {
    let bytes = path.metadata()?.len();
    Ok(Arc::new(InFile { bytes, uri: format!("{}?mode=ro&immutable=1", sql::file_uri(path)) }))
}

struct InFile {
    bytes: u64,
    uri: String,
}

impl Contents for InFile {
    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn uri(&self) -> String {
        self.uri.clone()
    }
}
