//! Working out a file's bytes with one edit taken back, whatever has been done to it since.

use anyhow::Context;
use lantern_base::text::excerpt;

use super::backups;
use super::detail::{Edit, digest};
use crate::flags::JsonType;

/// Something else has edited the very thing that was to be put back.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Conflict(String);

/// What to do when a flag's backup is gone or altered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LostBackup {
    Refuse,
    /// For what the agent does alone, where nobody is there to be asked.
    UseRecordedValue,
}

/// `None`, in and out, is a file that does not exist.
pub fn reverse(edit: &Edit, current: Option<Vec<u8>>, lost: LostBackup) -> anyhow::Result<Option<Vec<u8>>> {
    let found = digest(current.as_deref());
    if found == edit.before.digest {
        return Ok(current);
    }
    let path = edit.target.declared.display();
    let Some(key) = &edit.target.key else {
        if !edit.changes_bytes() {
            return Ok(current);
        } else if found == edit.after.digest {
            return backups::earlier_bytes(edit);
        }
        let [wrote, now] =
            [&edit.after.digest, &found].map(|d| d.as_ref().map_or("no file".into(), |d| excerpt(d, 12)));
        let backup = edit.backup.as_ref().map(|backup| format!(" from {}", backup.display())).unwrap_or_default();
        return Err(Conflict(format!(
            "something else has edited {path} since (lantern left {wrote}, and now it is {now}); \
             undo the later change first, or put it back by hand{backup}"
        ))
        .into());
    };
    let value = edit.target.value_in(current.as_deref())?;
    if value == edit.before.value {
        return Ok(current);
    } else if value != edit.after.value {
        let [was, set, now] = [&edit.before.value, &edit.after.value, &value].map(shown);
        return Err(Conflict(format!(
            "something else has edited `{}` in {path} since: lantern changed it from {was} to {set}, \
             and now it is {now}; choose its value with `flag set`",
            key.name()
        ))
        .into());
    }
    let current = current.unwrap_or_default();
    let edited = match (backups::earlier_bytes(edit), &edit.before.value) {
        (Ok(earlier), _) if found == edit.after.digest => return Ok(earlier),
        (Ok(earlier), _) => key.put_back(&current, &earlier.unwrap_or_default()),
        (Err(cause), _) if lost == LostBackup::Refuse => return Err(cause),
        (Err(_), Some(was)) => key.set(&current, was, JsonType::fitting(&[was])),
        (Err(_), None) => key.put_back(&current, b""),
    };
    edited.map(Some).with_context(|| format!("cannot edit {path}"))
}

/// What taking `edit` back came to, given the digests of the file before and after doing so.
pub fn told(edit: &Edit, found: &Option<String>, left: &Option<String>) -> String {
    let path = edit.target.declared.display();
    match (*left == edit.before.digest, left, &edit.target.key) {
        (true, None, _) => format!("{path} did not exist before, and is gone again (checked)"),
        (true, ..) if found == left => format!("{path} was already byte-identical to what it was before (checked)"),
        (true, ..) => format!("{path} is byte-identical to what it was before (checked by digest)"),
        (false, _, Some(key)) if found != left => {
            format!("{path} has been edited since, so only the key `{}` was put back (checked)", key.name())
        }
        (false, ..) => format!("{path} has been edited since, and had nothing left to put back (checked)"),
    }
}

pub fn shown(value: &Option<String>) -> String {
    value.as_ref().map_or("unset".into(), |value| format!("{:?}", excerpt(value, 100)))
}
