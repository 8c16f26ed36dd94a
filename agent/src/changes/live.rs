//! Reading a live file, and writing the file that is to take its place.
//! The path of a live file is always one from `symlinks::resolve`.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use lantern_base::durable::{self, folder_of};
use lantern_base::names::ChangeId;
use rustix::fs::{OFlags, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::lease::{self, Attempt};
use crate::symlinks::Folder;

const LARGEST_BYTES: u64 = 256 << 20;
/// Linux's own limit.
const ATTRIBUTE_BYTES: usize = 64 << 10;
/// How long a process that has a file open for writing gets to finish.
pub const WRITER_PATIENCE: Duration = Duration::from_secs(5);
pub const POLL: Duration = Duration::from_millis(1);

#[derive(Debug, thiserror::Error)]
#[error("another process keeps it open for writing, and would go on writing to a file that is no longer in place")]
pub struct HeldOpen;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub mode: u32,
    uid: u32,
    gid: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Found {
    pub bytes: Vec<u8>,
    pub access: Access,
}

/// The file as it is this instant, which may be half written.
pub fn read(path: &Path) -> anyhow::Result<Option<Found>> {
    let found = open(path).and_then(|file| file.as_ref().map(contents).transpose());
    found.with_context(|| format!("cannot read {}", path.display()))
}

/// The file at a moment when nothing is writing it. Fails with `HeldOpen` if none comes within `patience`.
pub fn read_settled(path: &Path, patience: Duration) -> anyhow::Result<Option<Found>> {
    let began = Instant::now();
    let read = || loop {
        let Some(file) = open(path)? else { return Ok(None) };
        match lease::against_writers(&file) {
            Attempt::Held(_lease) => return contents(&file).map(Some),
            Attempt::Unavailable => return contents(&file).map(Some),
            Attempt::InUse => ensure!(began.elapsed() < patience, HeldOpen),
        }
        std::thread::sleep(POLL);
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

/// For looking only: a file that stays open for writing is taken as it is.
pub fn look(path: &Path, patience: Duration) -> anyhow::Result<Option<Vec<u8>>> {
    let found = match read_settled(path, patience) {
        Err(cause) if cause.is::<HeldOpen>() => read(path),
        other => other,
    };
    Ok(found?.map(|found| found.bytes))
}

fn open(path: &Path) -> anyhow::Result<Option<File>> {
    // Without NONBLOCK, opening a named pipe would hang.
    let flags = (OFlags::NONBLOCK | OFlags::NOFOLLOW).bits().cast_signed();
    let open = |folder: Folder| File::options().read(true).custom_flags(flags).open(folder.entry(path));
    let began = Instant::now();
    loop {
        match Folder::of(path).and_then(open) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) if Errno::from_io_error(&error) == Some(Errno::LOOP) => {
                bail!("it has been replaced by a symlink")
            }
            // A change has a lease on it.
            Err(error) if error.kind() == ErrorKind::WouldBlock && began.elapsed() < WRITER_PATIENCE => {
                std::thread::sleep(POLL);
            }
            other => return Ok(Some(other?)),
        }
    }
}

fn contents(mut file: &File) -> anyhow::Result<Found> {
    let found = file.metadata()?;
    ensure!(found.is_file() && found.len() <= LARGEST_BYTES, "it is not a plain file of at most 256 MiB");
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(Found { bytes, access: Access { mode: found.mode() & 0o7777, uid: found.uid(), gid: found.gid() } })
}

/// Where the new bytes wait. The name follows from the record, so recovery can find it.
pub fn staging_path(path: &Path, change: &ChangeId, index: usize) -> PathBuf {
    folder_of(path).join(format!("{}{change}-{index}", durable::TEMPORARY_PREFIX))
}

/// Writes the file that is to take the place of `path`, and leaves it open. With no `access` it is a new one.
pub fn stage(staged: &Path, path: &Path, bytes: &[u8], access: Option<Access>) -> anyhow::Result<File> {
    let mode = if access.is_some() { durable::PRIVATE } else { 0o644 };
    let staging = Folder::of(path).map_err(Into::into).and_then(|folder| {
        write_verified(&folder.entry(staged), bytes, mode, |file| take_access(file, &folder.entry(path), access))
    });
    staging.with_context(|| format!("cannot write {}", path.display()))
}

/// Gives `file` the owner, mode and attributes that it is to have in the place of `live`.
fn take_access(file: &File, live: &Path, access: Option<Access>) -> anyhow::Result<()> {
    let Some(Access { mode, uid, gid }) = access else {
        // Root's new file goes to the folder's owner, who must be able to read it. Others cannot give it away.
        let folder = fs::metadata(folder_of(live))?;
        let _ = fchown(file, Some(folder.uid()), Some(folder.gid()));
        return Ok(());
    };
    let made = file.metadata()?;
    if (made.uid(), made.gid()) != (uid, gid) {
        fchown(file, Some(uid), Some(gid)).context("its owner cannot be kept; run the agent as that user")?;
    }
    copy_attributes(live, file);
    Ok(file.set_permissions(fs::Permissions::from_mode(mode))?)
}

/// One that is already gone is no error.
pub fn unstage(staged: &Path) -> anyhow::Result<()> {
    match Folder::of(staged).and_then(|folder| fs::remove_file(folder.entry(staged))) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot remove {}", staged.display())),
    }
}

/// Makes a file, syncs it, and reads it back. `finish` runs once the bytes are in.
pub fn write_verified(
    path: &Path,
    bytes: &[u8],
    mode: u32,
    finish: impl FnOnce(&File) -> anyhow::Result<()>,
) -> anyhow::Result<File> {
    durable::remove(path)?;
    let mut file = File::options().read(true).write(true).create_new(true).mode(mode).open(path)?;
    file.write_all(bytes)?;
    finish(&file)?;
    file.sync_all()?;
    let mut read_back = vec![0; bytes.len()];
    file.read_exact_at(&mut read_back, 0)?;
    ensure!(read_back == bytes, "it did not read back as it was written; check the disk");
    Ok(file)
}

/// ACLs and security labels, as far as the file system and the agent's rights allow.
fn copy_attributes(from: &Path, to: &File) {
    // One inherited from the folder could admit readers that the old file did not.
    let _ = rustix::fs::fremovexattr(to, "system.posix_acl_access");
    let mut names = vec![0; ATTRIBUTE_BYTES];
    let mut value = vec![0; ATTRIBUTE_BYTES];
    let length = rustix::fs::llistxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        if let Ok(length) = rustix::fs::lgetxattr(from, name, &mut value[..]) {
            let _ = rustix::fs::fsetxattr(to, name, &value[..length], XattrFlags::empty());
        }
    }
}
