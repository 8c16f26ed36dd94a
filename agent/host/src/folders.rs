//! The folders that a program writes in: how much of them is kept, and removing them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use lantern_base::durable;

/// For the files that an agent sends back with one turn.
pub const OUTPUT_BYTES: u64 = 1 << 30;
pub const OUTPUT_FILES: usize = 10_000;
pub const OUTPUT_DEPTH: usize = 32;

/// A program may leave folders that nobody can write to, which must be opened up before they can go.
pub fn remove(path: &Path) -> anyhow::Result<()> {
    durable::remove(path).or_else(|_| {
        let mut folders = vec![path.to_owned()];
        while let Some(folder) = folders.pop() {
            if folder.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                let _ = fs::set_permissions(&folder, fs::Permissions::from_mode(0o700));
                folders.extend(fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path()));
            }
        }
        durable::remove(path)
    })
}
