//! Writes that are whole or absent after a crash: a temporary file, a sync, a rename, a sync of the folder.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use anyhow::Context;

/// The mode of a file that only its owner may read.
pub const PRIVATE: u32 = 0o600;
/// How the names of unfinished files start, so that a crash's leftovers can be recognised.
pub const TEMPORARY_PREFIX: &str = ".lantern-tmp-";

pub fn write(path: &Path, bytes: &[u8], mode: u32) -> anyhow::Result<()> {
    write_with(path, mode, |file| Ok(file.write_all(bytes)?))
}

/// Replaces `path` with whatever `fill` writes. If `fill` fails, `path` is untouched.
pub fn write_with<T>(path: &Path, mode: u32, fill: impl FnOnce(&mut File) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let replace = || -> anyhow::Result<T> {
        let mut temporary = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(folder_of(path))?;
        let value = fill(temporary.as_file_mut())?;
        temporary.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
        temporary.as_file().sync_all()?;
        temporary.persist(path).map_err(|failure| failure.error)?;
        sync_folder(folder_of(path))?;
        Ok(value)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

pub fn sync_folder(folder: &Path) -> std::io::Result<()> {
    File::open(folder)?.sync_all()
}

/// The folder that holds `path`, even when `path` is a bare file name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes a folder, and any missing above it, for its owner alone.
pub fn private_folder(path: &Path) -> anyhow::Result<()> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("cannot create the folder {}", path.display()))
}

/// Removes a file or a whole folder. One that is already gone is no error.
pub fn remove(path: &Path) -> anyhow::Result<()> {
    let removed = fs::symlink_metadata(path)
        .and_then(|found| if found.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) });
    match removed {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot remove {}", path.display())),
    }
}
