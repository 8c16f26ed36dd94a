//! While a log is rotated, some lines are in two files. `copytruncate` copies the log before it empties it, and a part
//! that is being compressed exists both ways. This tells such a copy from a part that merely looks like one.

use std::collections::HashSet;
use std::sync::LazyLock;

use anyhow::ensure;
use lantern_jobs::stores::Image;
use lantern_jobs::stores::files::Check;
use regex::bytes::Regex;

use super::open_file::{self, Rewritten};
use super::selection::Found;
use super::texts::Text;

const PIECE_BYTES: u64 = 64 << 10;
/// A program that writes no more different lines than this, and no time, may well write the same tomorrow.
const MOST_ROUTINE_LINES: usize = 20;

/// A clock, a date, or enough digits for an epoch time or a random id.
static TIME_OR_ID: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\d\d:\d\d|\d{4}[-/]\d\d[-/]\d\d|[[:xdigit:]]{8}").expect("the pattern is valid")
});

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
    // Parts of such a log start alike anyway, so only waiting can tell: a copy's original is soon emptied.
    let may_be_real = could_recur(older_text, newer_text)?;
    ensure!(!may_be_real || !older_text.version.is_fresh(), Rewritten);
    Ok(!may_be_real)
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

/// Whether a program could have written the part's lines to the log again after a rotation.
fn could_recur(part: &Text, log: &Text) -> anyhow::Result<bool> {
    let text = &part.image;
    let start = text.read(0..text.bytes().min(PIECE_BYTES))?;
    let is_cut_here = text.bytes() > PIECE_BYTES;
    // A copy that is under way ends anywhere.
    if !is_cut_here && !start.ends_with(b"\n") {
        return Ok(false);
    }
    let lines = start.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
    let different: HashSet<&[u8]> = lines.collect();
    Ok(match different.len() {
        1 => true,
        2..=MOST_ROUTINE_LINES => log.version.modified >= part.version.modified && !TIME_OR_ID.is_match(&start),
        _ => false,
    })
}
