//! Reading a live file, and replacing it so that a reader sees all of the old bytes or all of the new.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use lantern_jobs::durable::{self, folder_of};
use lantern_jobs::names::ChangeId;
use rustix::fs::{OFlags, XattrFlags};
use serde::{Deserialize, Serialize};

const LARGEST_BYTES: u64 = 256 << 20;
/// Linux's own limits.
const MOST_LINKS: usize = 40;
const ATTRIBUTE_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub mode: u32,
    uid: u32,
    gid: u32,
}

pub struct Found {
    pub bytes: Vec<u8>,
    pub access: Access,
}

/// The file that `declared` leads to, which need not exist. Writing there leaves a symlink a symlink.
pub fn resolve(declared: &Path) -> anyhow::Result<PathBuf> {
    let mut path = declared.to_owned();
    for _ in 0..MOST_LINKS {
        let folder = folder_of(&path);
        let folder = match folder.canonicalize() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("the folder {} does not exist; create it, or correct the path in agent.toml", folder.display())
            }
            other => other.with_context(|| format!("cannot open the folder {}", folder.display()))?,
        };
        path = folder.join(path.file_name().with_context(|| format!("{} names no file", declared.display()))?);
        match fs::read_link(&path) {
            Ok(target) => path = folder.join(target),
            Err(_) => return Ok(path),
        }
    }
    bail!("{} is a loop of symlinks; point it at a file", declared.display())
}

pub fn read(path: &Path) -> anyhow::Result<Option<Found>> {
    let read = || {
        // Without NONBLOCK, opening a named pipe would hang.
        let file = match File::options().read(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let found = file.metadata()?;
        ensure!(found.is_file() && found.len() <= LARGEST_BYTES, "it is not a plain file of at most 256 MiB");
        let mut bytes = Vec::new();
        (&file).read_to_end(&mut bytes)?;
        Ok(Some(Found { bytes, access: Access { mode: found.mode() & 0o7777, uid: found.uid(), gid: found.gid() } }))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn bytes(path: &Path) -> anyhow::Result<Option<Vec<u8>>> {
    Ok(read(path)?.map(|found| found.bytes))
}

/// Where the new bytes wait. The name follows from the record, so recovery can find it.
pub fn staging_path(path: &Path, change: &ChangeId, index: usize) -> PathBuf {
    folder_of(path).join(format!("{}{change}-{index}", durable::TEMPORARY_PREFIX))
}

/// Writes the file that is to take the place of `path`. With no `access` it is a new one.
pub fn stage(staged: &Path, path: &Path, bytes: &[u8], access: Option<Access>) -> anyhow::Result<()> {
    let staging = write_verified(staged, bytes, if access.is_some() { durable::PRIVATE } else { 0o644 }, |file| {
        let Some(Access { mode, uid, gid }) = access else {
            // Root's new file goes to the folder's owner, who must be able to read it. Others cannot give it away.
            let folder = fs::metadata(folder_of(path))?;
            let _ = fchown(file, Some(folder.uid()), Some(folder.gid()));
            return Ok(());
        };
        let made = file.metadata()?;
        if (made.uid(), made.gid()) != (uid, gid) {
            fchown(file, Some(uid), Some(gid)).context("its owner cannot be kept; run the agent as that user")?;
        }
        copy_attributes(path, file);
        Ok(file.set_permissions(fs::Permissions::from_mode(mode))?)
    });
    staging.with_context(|| format!("cannot write {}", path.display()))
}

/// Makes a file, syncs it, and reads it back. `finish` runs once the bytes are in.
pub fn write_verified(
    path: &Path,
    bytes: &[u8],
    mode: u32,
    finish: impl FnOnce(&File) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    durable::remove(path)?;
    let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
    file.write_all(bytes)?;
    finish(&file)?;
    file.sync_all()?;
    ensure!(fs::read(path)? == bytes, "it did not read back as it was written; check the disk");
    Ok(())
}

/// Puts the staged file in place, or with none removes the live one.
pub fn swap(staged: Option<&Path>, path: &Path) -> anyhow::Result<()> {
    let swapped = staged.map_or_else(|| fs::remove_file(path), |staged| fs::rename(staged, path));
    let synced = swapped.and_then(|()| durable::sync_folder(folder_of(path)));
    synced.with_context(|| format!("cannot replace {}", path.display()))
}

/// ACLs and security labels, as far as the file system and the agent's rights allow.
fn copy_attributes(from: &Path, to: &File) {
    // One inherited from the folder could admit readers that the old file did not.
    let _ = rustix::fs::fremovexattr(to, "system.posix_acl_access");
    let (mut names, mut value) = (vec![0; ATTRIBUTE_BYTES], vec![0; ATTRIBUTE_BYTES]);
    let length = rustix::fs::listxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        if let Ok(length) = rustix::fs::getxattr(from, name, &mut value[..]) {
            let _ = rustix::fs::fsetxattr(to, name, &value[..length], XattrFlags::empty());
        }
    }
}
