//! Holds SQLite to the rules of `symlinks` at the moment when it opens or deletes a file.
//!
//! SQLite reaches a store and its `-wal`, `-shm` and `-journal` by path, some of them long after any check, and as root
//! it gives those three to the store's owner. So its `open` and `unlink` are replaced, for the whole process. It has
//! resolved every path that it passes to them, so a link that they meet was put there since.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io, mem, ptr};

use anyhow::{Context, ensure};
use nix::errno::Errno;
use rusqlite::ffi;
use rustix::fs::{Mode, OFlags};

use crate::symlinks::Folder;

const SIDE_ENDINGS: [&str; 3] = ["-wal", "-shm", "-journal"];
/// How the names of SQLite's temporary files start. Their folder is the one path that it does not resolve.
const TEMPORARY_PREFIX: &[u8] = b"etilqs_";

type Open = unsafe extern "C" fn(*const c_char, c_int, c_int) -> c_int;
type Unlink = unsafe extern "C" fn(*const c_char) -> c_int;
type SystemCall = unsafe extern "C" fn();

/// Only the first call does anything.
pub fn install() -> anyhow::Result<()> {
    // SAFETY: the default VFS is static. SQLite casts each pointer back to the type that it has here, and swaps it in
    // with one store, which leaves a call on another thread with the old function or the new.
    static INSTALLED: LazyLock<bool> = LazyLock::new(|| unsafe {
        let vfs = ffi::sqlite3_vfs_find(ptr::null());
        let Some(set) = vfs.as_ref().and_then(|vfs| vfs.xSetSystemCall) else { return false };
        set(vfs, c"open".as_ptr(), Some(mem::transmute::<Open, SystemCall>(open))) == ffi::SQLITE_OK
            && set(vfs, c"unlink".as_ptr(), Some(mem::transmute::<Unlink, SystemCall>(unlink))) == ffi::SQLITE_OK
    });
    ensure!(*INSTALLED, "this build of SQLite cannot be kept from following links");
    Ok(())
}

/// Says in words what `open` could only refuse with a number.
pub fn check_side_files(store: &Path) -> anyhow::Result<()> {
    let folder = Folder::of(store)?;
    for ending in SIDE_ENDINGS {
        let mut side = store.as_os_str().to_owned();
        side.push(ending);
        let side = PathBuf::from(side);
        if let Ok(found) = folder.look_at(&side) {
            check_side_file(&folder, store, &found).with_context(|| format!("{} is not used", side.display()))?;
        }
    }
    Ok(())
}

fn check_side_file(folder: &Folder, store: &Path, side: &fs::Metadata) -> anyhow::Result<()> {
    ensure!(!side.is_symlink(), "it is a symlink; remove it");
    ensure!(side.is_file(), "it is not a regular file; remove it");
    let owner = folder.look_at(store).map_or(side.uid(), |store| store.uid());
    // One that root has only just made is still empty.
    let is_roots_secret = side.uid() == 0 && side.len() > 0 && !Mode::from_raw_mode(side.mode()).contains(Mode::ROTH);
    ensure!(
        side.uid() == owner || !is_roots_secret && side.nlink() <= 1,
        "it belongs to user {}, but the store belongs to user {owner}; if it is the store's own, give it to that user",
        side.uid()
    );
    Ok(())
}

fn store_beside(side: &Path) -> Option<&Path> {
    let stem = SIDE_ENDINGS.iter().find_map(|ending| side.as_os_str().as_bytes().strip_suffix(ending.as_bytes()))?;
    Some(Path::new(OsStr::from_bytes(stem)))
}

fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

fn open_file(path: &Path, flags: OFlags, mode: Mode) -> anyhow::Result<c_int> {
    // Neither a temporary file, which is always a new one, nor `/` can be somebody's link.
    if flags.contains(OFlags::EXCL) && (flags.contains(OFlags::TMPFILE) || name_of(path).starts_with(TEMPORARY_PREFIX))
        || path.file_name().is_none()
    {
        return Ok(rustix::fs::open(path, flags, mode).map_err(io::Error::from)?.into_raw_fd());
    }
    let folder = Folder::of(path)?;
    let file = folder.open(path, flags, mode)?;
    if let Some(store) = store_beside(path) {
        check_side_file(&folder, store, &file.metadata()?)?;
    }
    Ok(file.into_raw_fd())
}

/// A journal can name any file as its super-journal, which SQLite deletes after a rollback.
fn remove_file(path: &Path) -> anyhow::Result<c_int> {
    let name = name_of(path);
    if name.starts_with(TEMPORARY_PREFIX) {
        fs::remove_file(path)?;
        return Ok(0);
    }
    let is_super_journal = name.rsplit(|byte| *byte == b'-').next().is_some_and(|end| end.starts_with(b"mj"));
    ensure!(store_beside(path).is_some() || is_super_journal, "it is no file of SQLite's");
    fs::remove_file(Folder::of(path)?.entry(path))?;
    Ok(0)
}

unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
    // SAFETY: SQLite passes a C string that outlives the call.
    let path = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()));
    let flags = OFlags::from_bits_retain(flags.cast_unsigned());
    answer(open_file(path, flags, Mode::from_raw_mode(mode.cast_unsigned())))
}

unsafe extern "C" fn unlink(path: *const c_char) -> c_int {
    // SAFETY: as in `open`.
    answer(remove_file(Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()))))
}

/// As C has it: -1, with the cause in `errno`.
fn answer(outcome: anyhow::Result<c_int>) -> c_int {
    outcome.unwrap_or_else(|error| {
        let number = error.downcast_ref().and_then(io::Error::raw_os_error);
        drop(error);
        number.map_or(Errno::EPERM, Errno::from_raw).set();
        -1
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use rusqlite::Connection;

    use super::*;

    #[test]
    fn a_folder_that_becomes_a_symlink_after_the_open_gives_sqlite_no_way_to_another_stores_log() {
        install().unwrap();
        let top = tempfile::tempdir().unwrap();
        let [_, _open] = ["hers", "private"].map(|name| {
            fs::create_dir(top.path().join(name)).unwrap();
            let store = Connection::open(top.path().join(name).join("a.db")).unwrap();
            let sql = format!("PRAGMA journal_mode = WAL; CREATE TABLE t (x); INSERT INTO t VALUES ('{name}')");
            store.execute_batch(&sql).unwrap();
            (name == "private").then_some(store)
        });
        let reader = Connection::open(top.path().join("hers/a.db")).unwrap();
        fs::rename(top.path().join("hers"), top.path().join("moved")).unwrap();
        symlink("private", top.path().join("hers")).unwrap();
        let read = reader.query_row("SELECT x FROM t", [], |row| row.get::<_, String>(0));
        assert_eq!(read.unwrap_err().sqlite_error_code(), Some(rusqlite::ErrorCode::CannotOpen));
        drop(reader);
        assert!(top.path().join("private/a.db-wal").exists());
    }

    #[test]
    fn sqlite_deletes_only_files_of_its_own_kinds() {
        let top = tempfile::tempdir().unwrap();
        for (name, goes) in [("passwd", false), ("a.db", false), ("a.db-journal", true), ("a.db-mj1A2B3C9D4", true)] {
            let path = top.path().join(name);
            fs::write(&path, "").unwrap();
            assert_eq!(remove_file(&path).is_ok(), goes, "{name}");
            assert_eq!(path.exists(), !goes, "{name}");
        }
    }
}
