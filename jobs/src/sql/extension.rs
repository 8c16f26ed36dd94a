//! Loading an SQLite extension. It is code, and runs with the rights of the program that loads it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use rusqlite::{Connection, LoadExtensionGuard};

const WRITABLE_BY_OTHERS: u32 = 0o022;
const STICKY: u32 = 0o1000;

/// A library that the operator has named, and that is safe to load.
#[derive(Debug, Clone)]
pub struct Extension(PathBuf);

impl Extension {
    /// As in SQLite, the name may leave out `.so`. `resolve` follows its links. Root takes no file that another user
    /// can replace.
    pub fn locate(declared: &Path, resolve: impl FnOnce(&Path) -> anyhow::Result<PathBuf>) -> anyhow::Result<Self> {
        let named = if declared.exists() { declared.to_owned() } else { declared.with_added_extension("so") };
        ensure!(named.is_file(), "it does not exist; correct `extensions`");
        let path = resolve(&named)?;
        if rustix::process::geteuid().is_root() {
            path.ancestors().try_for_each(ensure_is_roots_alone)?;
        }
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn load(&self, connection: &Connection) -> anyhow::Result<()> {
        #[allow(unsafe_code)]
        // SAFETY: the operator's own file names this library, and no SQL runs while the guard allows loading.
        unsafe {
            let _allowed = LoadExtensionGuard::new(connection)?;
            connection.load_extension(&self.0, None::<&str>).map_err(super::explain)
        }
    }
}

fn ensure_is_roots_alone(part: &Path) -> anyhow::Result<()> {
    let found = part.symlink_metadata()?;
    // In a sticky folder, only an entry's owner can replace it.
    let is_shared = found.mode() & WRITABLE_BY_OTHERS != 0 && !(found.is_dir() && found.mode() & STICKY != 0);
    ensure!(
        found.uid() == 0 && !is_shared,
        "it would run as root, and another user can replace it, since {} {}; copy it to a folder that only root can \
         write",
        part.display(),
        if is_shared { "is writable by others".into() } else { format!("belongs to user {}", found.uid()) }
    );
    Ok(())
}
