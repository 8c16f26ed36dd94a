//! While a log is rotated, some lines are in two files. `copytruncate` copies the log before it empties it, and a part
//! that is being compressed exists both ways. This tells such a copy from a part that merely looks like one.

use anyhow::ensure;
use lantern_jobs::stores::Image;
use lantern_jobs::stores::files::Check;

use super::open_file::{self, Rewritten};
use super::selection::Found;
use super::texts::Text;

const PIECE_BYTES: u64 = 64 << 10;

/// Whether `older` only repeats `newer`, which follows it in their log and was read before it.
pub fn is_copy(older: (&Found, &Text), newer: (&Found, &Text), check: Check<'_>) -> anyhow::Result<bool> {
    let (older_file, older_text) = older;
    let (newer_file, newer_text) = newer;
    if newer_file.compression.is_some() {
        return Ok(false);
    }
    if older_file.compression.is_some() && older_file.stamp == newer_file.stamp {
        return starts_with(newer, older_text, check);
    }
    // No copy was last written before its original was made.
    let is_recent_enough = newer_text.version.identity.born.is_none_or(|born| older_text.version.modified >= born);
    if newer_file.stamp.is_some() || !is_recent_enough || !starts_with(newer, older_text, check)? {
        return Ok(false);
    }
    if older_text.image.bytes() == 0 {
        return Ok(false);
    }
    // Every part of a log that repeats one line starts alike, so there only waiting can tell.
    let is_monotonous = repeats_one_line(&older_text.image)?;
    ensure!(!is_monotonous || !older_text.version.is_fresh(), Rewritten);
    Ok(!is_monotonous)
}

/// Compares with the file as it is now, since a copy may have lines that were appended after it was read.
fn starts_with((found, text): (&Found, &Text), start: &Text, check: Check<'_>) -> anyhow::Result<bool> {
    let (file, now) = open_file::open(&found.path)?;
    let bytes = start.image.bytes();
    let mut is_same = text.start() + bytes <= now.bytes;
    let mut offset = 0;
    while is_same && offset < bytes {
        check()?;
        let expected = start.image.read(offset..bytes.min(offset + PIECE_BYTES))?;
        let mut actual = vec![0; expected.len()];
        open_file::read_at(&file, &mut actual, text.start() + offset)?;
        is_same = actual == expected;
        offset += PIECE_BYTES;
    }
    // If it has been emptied meanwhile, that would hide the likeness.
    text.edges.confirm(&file)?;
    Ok(is_same)
}

fn repeats_one_line(text: &dyn Image) -> anyhow::Result<bool> {
    let start = text.read(0..text.bytes().min(PIECE_BYTES))?;
    let mut lines = start.split_inclusive(|byte| *byte == b'\n');
    let first = lines.next().unwrap_or_default();
    let is_cut_here = text.bytes() > PIECE_BYTES;
    Ok(first.ends_with(b"\n") && lines.all(|line| line == first || (is_cut_here && first.starts_with(line))))
}
