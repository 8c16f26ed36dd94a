//! JSON Lines: a row for each line that is not blank.

use anyhow::bail;

use super::mend;
use super::records::{self, Check, LONGEST_LINE_BYTES, Lines, PIECE_BYTES, Record, Syntax};
use crate::stores::Image;

pub static SYNTAX: Syntax = Syntax {
    column: "json",
    is_log: true,
    finished_bytes,
    cutter: Lines::cutter,
    read: mend::read,
    reread: mend::reread,
    all_bad: |lines, store| {
        format!("no line is JSON among the {lines} of {store}; if it is plain text or one JSON value, set its `format`")
    },
};

/// A last line counts without its line end, which editors leave off, only if it is surely finished.
fn finished_bytes(log: &dyn Image, check: Check<'_>) -> anyhow::Result<u64> {
    let bytes = log.bytes();
    let encoding = records::encoding_of(log, 0..bytes)?;
    let end = last_line_end(log, records::newline(encoding), check)?;
    // Otherwise the whole file would pass for one half-written line, and read as an empty log.
    if end == 0 && log.read(0..bytes.min(PIECE_BYTES))?.windows(3).any(|bytes| bytes == b"}\r{") {
        bail!("its lines end in a carriage return alone; save it with LF or CRLF line ends");
    }
    if bytes - end > LONGEST_LINE_BYTES as u64 {
        return Ok(end);
    }
    let last = log.read(end..bytes)?;
    // Of all JSON, only a number can be valid yet unfinished.
    let is_finished =
        matches!(mend::read(&last, encoding), Record::Row { text, .. } if !text.ends_with(char::is_numeric));
    Ok(if is_finished { bytes } else { end })
}

/// Just past the last newline, or 0.
fn last_line_end(log: &dyn Image, newline: &[u8], check: Check<'_>) -> anyhow::Result<u64> {
    let mut end = log.bytes() - log.bytes() % newline.len() as u64;
    while end > 0 {
        check()?;
        let start = end.saturating_sub(PIECE_BYTES);
        let piece = log.read(start..end)?;
        if let Some(units) = piece.chunks_exact(newline.len()).rposition(|unit| unit == newline) {
            return Ok(start + ((units + 1) * newline.len()) as u64);
        }
        end = start;
    }
    Ok(0)
}
