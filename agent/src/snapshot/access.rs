//! Whether this user may open a store: the `-wal` and `-shm` files that SQLite makes beside it must
//! end up as its owner's, or the owner can no longer write.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use lantern_base::durable::folder_of;
use lantern_jobs::stores::sqlite::MAGIC as SQLITE_MAGIC;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};
use rustix::fs::{Access, AtFlags, CWD};

use super::guarded_files;
use super::sqlite_file::SqliteFile;
use crate::symlinks::{self, Folder};

const HEADER_BYTES: usize = 100;
const CAP_CHOWN: u64 = 1;

#[derive(Debug, thiserror::Error)]
#[error("it does not exist; correct its path in agent.toml")]
pub(super) struct Missing;

/// Fails unless `path` is an SQLite store that this user can open without locking its owner out, and
/// reach by the rules of `symlinks`, to which it then holds SQLite. It creates and locks nothing.
pub fn check_access(path: &Path) -> anyhow::Result<()> {
    connect(path).map(drop).with_context(|| format!("cannot open the store {}", path.display()))
}

/// The file behind any symbolic links, which is where SQLite keeps its other files.
pub(super) fn locate(path: &Path) -> anyhow::Result<(PathBuf, fs::Metadata)> {
    let real = match symlinks::resolve(path) {
        Err(_) if !folder_of(path).try_exists().unwrap_or(true) => bail!(Missing),
        other => other?,
    };
    let found = match Folder::of(&real)?.look_at(&real) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => bail!(Missing),
        other => other?,
    };
    ensure!(found.is_file(), "it is not a regular file; correct its path in agent.toml");
    match rustix::fs::accessat(CWD, &real, Access::READ_OK, AtFlags::EACCESS) {
        Err(rustix::io::Errno::NOENT) => bail!(Missing),
        other => other
            .map_err(std::io::Error::from)
            .with_context(|| format!("only its owner (uid {}) can read it; run the agent as that user", found.uid()))?,
    }
    Ok((real, found))
}

/// A checked, read-only connection that has not yet taken a lock or touched the WAL.
pub(super) fn connect(path: &Path) -> anyhow::Result<Connection> {
    let (real, found) = locate(path)?;
    // SQLite would take an empty file for a new database, and delete the WAL beside it.
    ensure!(found.len() > 0, "the file is empty; wait until its program has made it, or restore it from a backup");
    guarded_files::install()?;
    guarded_files::check_side_files(&real)?;
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX | OpenFlags::SQLITE_OPEN_NOFOLLOW;
    let connection = Connection::open_with_flags(&real, flags).map_err(lantern_jobs::sql::explain)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;

    let mut header = [0; HEADER_BYTES];
    let whole = SqliteFile::database(&connection)?.read_at(&mut header, 0)?;
    ensure!(
        header.starts_with(SQLITE_MAGIC),
        "it is not an SQLite database; correct its path in agent.toml, or give its `format` there"
    );
    ensure!(whole, super::sqlite_file::TRUNCATED);

    let mut wal = real.clone().into_os_string();
    wal.push("-wal");
    let uses_wal = header[19] == 2 || Path::new(&wal).exists();
    let can_create = rustix::fs::accessat(CWD, folder_of(&real), Access::WRITE_OK, AtFlags::EACCESS).is_ok();
    let user = rustix::process::geteuid().as_raw();
    ensure!(
        !uses_wal || !can_create || user == found.uid() || (user == 0 && can_give_files_to(found.uid())),
        "it is in WAL mode and belongs to uid {}, but the agent runs as uid {user}{}. Opening it could leave -wal and \
         -shm files that stop its owner writing; run the agent as the store's owner, or as root with CAP_CHOWN",
        found.uid(),
        if user == 0 { " without the right to change owners" } else { "" },
    );
    Ok(connection)
}

/// As root, SQLite hands its files to the store's owner, and says nothing if that fails.
fn can_give_files_to(owner: u32) -> bool {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap_or_default();
    // A kernel without user namespaces has no map, and every user is in reach.
    has_chown(&status) && fs::read_to_string("/proc/self/uid_map").map_or(true, |map| is_mapped(&map, owner))
}

fn has_chown(status: &str) -> bool {
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    effective.and_then(|bits| u64::from_str_radix(bits.trim(), 16).ok()).is_some_and(|bits| bits & CAP_CHOWN != 0)
}

fn is_mapped(uid_map: &str, uid: u32) -> bool {
    uid_map.lines().any(|line| {
        let numbers: Vec<u64> = line.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        matches!(numbers[..], [first, _, count] if (first..first + count).contains(&uid.into()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_is_full_only_with_chown_and_the_owner_in_its_namespace() {
        assert!(has_chown("CapPrm:\t0\nCapEff:\t000001ffffffffff\n"));
        assert!(!has_chown("CapPrm:\t000001ffffffffff\nCapEff:\t000001fffffffffe\n"));
        assert!(!has_chown(""));
        assert!(is_mapped("         0          0 4294967295\n", 1000));
        assert!(!is_mapped("         0       1000          1\n", 65534));
    }
}
