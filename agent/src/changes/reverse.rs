//! Working out a file's bytes with one edit taken back, whatever has been done to it since.

use anyhow::Context;
use indexmap::IndexSet;
use lantern_base::text::excerpt;

use super::backups;
use super::detail::{Edit, Entry, digest};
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

/// An edit that is to be taken back.
#[derive(Debug, Clone)]
pub struct Reversal {
    pub edit: Edit,
    /// No other flag that its change set in that file is to stay, so the backup may go back as it is.
    pub whole_file: bool,
}

impl Reversal {
    /// Those of the entry's edits that are `chosen`, last first.
    pub fn of(entry: &Entry, chosen: impl Fn(&Edit) -> bool) -> Vec<Self> {
        let edits = &entry.detail.edits;
        let stays = |edit: &Edit| edit.changes_bytes() && !chosen(edit);
        let reversal = |edit: &Edit| {
            let whole_file = !edits.iter().any(|other| other.path == edit.path && stays(other));
            Self { edit: edit.clone(), whole_file }
        };
        edits.iter().rev().filter(|edit| chosen(edit)).map(reversal).collect()
    }
}

/// Takes each back in turn. `None`, in and out, is a file that does not exist.
pub fn all(reversals: &[Reversal], current: Option<&[u8]>, lost: LostBackup) -> anyhow::Result<Option<Vec<u8>>> {
    reversals.iter().try_fold(current.map(<[u8]>::to_vec), |bytes, reversal| one(reversal, bytes, lost))
}

fn one(reversal: &Reversal, current: Option<Vec<u8>>, lost: LostBackup) -> anyhow::Result<Option<Vec<u8>>> {
    let Reversal { edit, whole_file } = reversal;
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
    if *whole_file
        && found == edit.after.digest
        && let Ok(earlier) = backups::earlier_bytes(edit)
    {
        return Ok(earlier);
    }
    key_put_back(edit, &current.unwrap_or_default(), lost).map(Some)
}

/// The file with the edit's flag as it was before, whatever value it has now.
pub fn key_put_back(edit: &Edit, current: &[u8], lost: LostBackup) -> anyhow::Result<Vec<u8>> {
    let key = edit.target.key.as_ref().with_context(|| format!("{} is not a flag", edit.target.name))?;
    let edited = match (backups::earlier_bytes(edit), &edit.before.value) {
        (Ok(earlier), _) => key.put_back(current, &earlier.unwrap_or_default()),
        (Err(cause), _) if lost == LostBackup::Refuse => return Err(cause),
        (Err(_), Some(was)) => key.set(current, was, JsonType::fitting(&[was])),
        (Err(_), None) => key.put_back(current, b""),
    };
    edited.with_context(|| format!("cannot edit {}", edit.target.declared.display()))
}

/// What the reversals in one file came to, given its digests before and after them.
pub fn told(reversals: &[Reversal], found: &Option<String>, left: &Option<String>) -> String {
    let changing = reversals.iter().rfind(|reversal| reversal.edit.changes_bytes());
    let Some(Reversal { edit, whole_file }) = changing.or(reversals.last()) else { return String::new() };
    let path = edit.target.declared.display();
    if *left == edit.before.digest {
        return match left {
            None => format!("{path} did not exist before, and is gone again (checked)"),
            _ if found == left => format!("{path} was already byte-identical to what it was before (checked)"),
            _ => format!("{path} is byte-identical to what it was before (checked by digest)"),
        };
    }
    let keys: IndexSet<&str> = reversals.iter().rev().filter_map(|reversal| reversal.edit.target.key_name()).collect();
    let put_back = match &Vec::from_iter(keys)[..] {
        [key] if found != left => format!("only the key `{key}` was put back"),
        keys @ [_, _, ..] if found != left => format!("only the keys `{}` were put back", keys.join("`, `")),
        _ => return format!("{path} has been edited since, and had nothing left to put back (checked)"),
    };
    let why = if *whole_file { "has been edited since" } else { "holds other flags of that change" };
    format!("{path} {why}, so {put_back} (checked)")
}

pub fn shown(value: &Option<String>) -> String {
    value.as_ref().map_or("unset".into(), |value| format!("{:?}", excerpt(value, 100)))
}
