//! Loading a store's SQLite extensions. An extension is code, and runs with the agent's rights.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use lantern_jobs::sql::explain;
use rusqlite::{Connection, LoadExtensionGuard};

use crate::symlinks;

const WRITABLE_BY_OTHERS: u32 = 0o022;
const STICKY: u32 = 0o1000;

pub fn load(connection: &Connection, declared: &Path) -> anyhow::Result<()> {
    let load = || {
        let path = locate(declared)?;
        #[allow(unsafe_code)]
        // SAFETY: `agent.toml` names this library, and no SQL runs while the guard allows loading.
        unsafe {
            let _allowed = LoadExtensionGuard::new(connection)?;
            connection.load_extension(path, None::<&str>).map_err(explain)
        }
    };
    load().with_context(|| format!("cannot load the extension {}", declared.display()))
}

/// The file itself. As in SQLite, its name may leave out `.so`. A root agent takes none that another user can replace.
pub fn locate(declared: &Path) -> anyhow::Result<PathBuf> {
    let named = if declared.exists() { declared.to_owned() } else { declared.with_added_extension("so") };
    let path = symlinks::resolve(&named)?;
    ensure!(path.is_file(), "it does not exist; correct `extensions` in agent.toml");
    if rustix::process::geteuid().is_root() {
        for part in path.ancestors() {
            let found = part.symlink_metadata()?;
            // In a sticky folder, only an entry's owner can replace it.
            let is_shared = found.mode() & WRITABLE_BY_OTHERS != 0 && !(found.is_dir() && found.mode() & STICKY != 0);
            ensure!(
                found.uid() == 0 && !is_shared,
                "it would run as root, and another user can replace it, since {} {}; copy it to a folder that only \
                 root can write",
                part.display(),
                if is_shared { "is writable by others".into() } else { format!("belongs to user {}", found.uid()) }
            );
        }
    }
    Ok(path)
}
