//! The plain copies in `backups/`: making them, trusting them only by digest, and pruning them.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use indexmap::IndexSet;
use jiff::Timestamp;
use lantern_base::durable::{self, folder_of};
use lantern_base::moment;
use lantern_base::span::Span;
use lantern_jobs::change::Change;

use super::detail::{Edit, Entry, KINDS, digest};
use super::{Changes, history, live};

/// Leaves room for the change and the date within the 255 bytes of a file name.
const NAME_BYTES: usize = 160;

/// `backups/reason.py.bak-CHANGE-20261009`, with a number if one of the `others` has that name.
pub fn path_for(home: &Path, change: &Change, edit: &Edit, others: &[Edit]) -> PathBuf {
    let file = edit.target.declared.file_name().unwrap_or_default().to_string_lossy();
    let name =
        format!("{}.bak-{}-{}", &file[..file.floor_char_boundary(NAME_BYTES)], change.id, change.at.strftime("%Y%m%d"));
    let path = home.join("backups").join(&name);
    let taken = others.iter().any(|other| other.backup.as_ref() == Some(&path));
    if taken { path.with_file_name(format!("{name}.{}", others.len() + 1)) } else { path }
}

/// Only the agent's user, who has just read the original, may read the copy.
pub fn make(backup: &Path, bytes: &[u8], original_mode: u32) -> anyhow::Result<()> {
    let folder = folder_of(backup);
    let make = || {
        durable::private_folder(folder)?;
        // Whoever made the folder may not have lived to sync its name.
        durable::sync_folder(folder_of(folder))?;
        live::write_verified(backup, bytes, 0o400 | (original_mode & 0o200), |_| Ok(()))?;
        anyhow::Ok(durable::sync_folder(folder)?)
    };
    make().with_context(|| format!("cannot write the backup {}", backup.display()))
}

/// The file as it was before the edit. None: there was no file.
pub fn earlier_bytes(edit: &Edit) -> anyhow::Result<Option<Vec<u8>>> {
    if edit.before.digest.is_none() {
        return Ok(None);
    }
    let pruned =
        || format!("the backup of {} has been pruned; `keep_backups` sets how long they stay", edit.path.display());
    let backup = edit.backup.as_ref().with_context(pruned)?;
    let bytes = read(backup)?;
    let fault = if bytes.is_some() { "has been altered" } else { "is missing" };
    ensure!(
        digest(bytes.as_deref()) == edit.before.digest,
        "the backup {} {fault}; use `flag set` or `install` to go back",
        backup.display()
    );
    Ok(bytes)
}

/// The agent's own home may lie behind any symlink.
fn read(backup: &Path) -> anyhow::Result<Option<Vec<u8>>> {
    match backup.canonicalize() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        real => {
            let real = real.with_context(|| format!("cannot read {}", backup.display()))?;
            Ok(live::read(&real)?.map(|found| found.bytes))
        }
    }
}

/// A kill can leave a backup missing or cut short, and such a one must not pass for a copy.
pub fn drop_if_unfinished(edit: &mut Edit) {
    let Some(backup) = &edit.backup else { return };
    if read(backup).is_ok_and(|bytes| digest(bytes.as_deref()) != edit.before.digest) {
        let _ = durable::remove(backup);
        edit.backup = None;
    }
}

/// Flags of one file share a backup, which is listed once.
pub fn listed(edits: &[Edit]) -> Vec<String> {
    let paths: IndexSet<&PathBuf> = edits.iter().filter_map(|edit| edit.backup.as_ref()).collect();
    paths.into_iter().map(|path| path.to_string_lossy().into_owned()).collect()
}

pub fn prune(changes: &Changes, keep: Span, now: Timestamp) -> anyhow::Result<usize> {
    let _amending = changes.amending.lock();
    let mut needed = HashSet::new();
    for timer in history::timers(&changes.records)? {
        for edit in timer.timed_edits() {
            let chain = history::with_extended(&changes.records, timer.clone(), edit)?;
            needed.extend(chain.into_iter().map(|entry| entry.change.id));
        }
    }
    let mut entries = Entry::among(changes.records.of_kinds(&KINDS)?);
    entries.retain(|entry| entry.change.state.has_ended());
    entries.sort_by_key(|entry| Reverse(entry.detail.ordinal));
    let mut newest_of_file = HashMap::new();
    let mut amended = Vec::new();
    let mut pruned = 0;
    let mut fault = Ok(());
    for entry in &mut entries {
        let age_ms = moment::ms_between(entry.detail.written_at.unwrap_or(entry.change.at), now);
        let expired = age_ms > keep.ms() && !needed.contains(&entry.change.id);
        let mut removed = HashSet::new();
        for edit in &mut entry.detail.edits {
            let Some(backup) = &edit.backup else { continue };
            if backup.exists() {
                newest_of_file.entry(edit.path.clone()).or_insert_with(|| backup.clone());
            }
            if expired && newest_of_file.get(&edit.path) != Some(backup) {
                match durable::remove(backup) {
                    Ok(()) => removed.extend(edit.backup.take()),
                    Err(cause) => fault = Err(cause),
                }
            }
        }
        if !removed.is_empty() {
            pruned += removed.len();
            entry.change.backups = listed(&entry.detail.edits);
            amended.push(entry);
        }
    }
    if !amended.is_empty() {
        Entry::save_all(&changes.records, amended)?;
    }
    fault.map(|()| pruned)
}
