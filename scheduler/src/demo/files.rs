//! Writing the files of the demo's folder.

use std::path::Path;

use anyhow::Context;

/// Writes a file, and any folders above it.
pub fn put(path: &Path, text: &str) -> anyhow::Result<()> {
    let made = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    made.and_then(|()| std::fs::write(path, text)).with_context(|| format!("cannot write {}", path.display()))
}
