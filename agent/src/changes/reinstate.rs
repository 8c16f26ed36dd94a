//! Working out a file's bytes at the end of a hold. Unlike an undo, this takes the flag back from whatever value an
//! edit by hand has given it, and leaves only the other keys as they are now.

use anyhow::Context;
use serde_json::Value;

use super::backups;
use super::reverse::{self, Conflict, LostBackup, Reversal};

/// `reversals` are those of the hold's sets, newest first. `None`, in and out, is a file that does not exist.
pub fn bytes(reversals: &[Reversal], current: Option<&[u8]>) -> anyhow::Result<Option<Vec<u8>>> {
    let first = &reversals.last().context("the hold made no set")?.edit;
    let original = backups::earlier_bytes(first).ok();
    let edited = match (current, &original) {
        (None, Some(original)) => return Ok(original.clone()),
        _ => match reverse::all(reversals, current, LostBackup::UseRecordedValue) {
            Ok(bytes) if first.target.value_in(bytes.as_deref())? == first.before.value => bytes,
            Err(cause) if !cause.is::<Conflict>() => return Err(cause),
            _ => Some(reverse::key_put_back(first, current.unwrap_or_default(), LostBackup::UseRecordedValue)?),
        },
    };
    match (&edited, original) {
        (Some(edited), Some(Some(original))) if is_same_json(edited, &original) => Ok(Some(original)),
        _ => Ok(edited),
    }
}

/// A program that saves JSON lays all of it out afresh, and there are no comments in it to lose.
fn is_same_json(one: &[u8], other: &[u8]) -> bool {
    let parsed = |bytes| serde_json::from_slice::<Value>(bytes).ok();
    // Parsing rounds long numbers.
    let marks = |bytes: &[u8]| Vec::from_iter(bytes.iter().copied().filter(|byte| !byte.is_ascii_whitespace()));
    marks(one) == marks(other) && parsed(one).is_some_and(|one| Some(one) == parsed(other))
}
