//! Plain text: a row for each line, blank or not.

use std::borrow::Cow;

use encoding_rs::Encoding;

use super::records::{LONGEST_LINE_BYTES, Lines, Record, Syntax};

pub static SYNTAX: Syntax = Syntax {
    column: "text",
    is_log: true,
    // Nothing tells a half-written line from one that an editor saved without its line end.
    finished_bytes: |log, _| Ok(log.bytes()),
    cutter: Lines::cutter,
    read,
    reread: read,
    all_bad: |lines, store| format!("each of the {lines} lines of {store} is over {} MiB", LONGEST_LINE_BYTES >> 20),
};

/// A program's output may hold any bytes, so those that are not text become U+FFFD. So does a NUL, at which SQLite's
/// functions would stop.
fn read<'a>(bytes: &'a [u8], encoding: &'static Encoding) -> Record<'a> {
    if bytes.len() > LONGEST_LINE_BYTES {
        return Record::Bad;
    }
    let text = match encoding.decode_without_bom_handling(bytes).0 {
        Cow::Borrowed(line) if !line.contains('\0') => Cow::Borrowed(trim(line)),
        line => Cow::Owned(trim(&line).replace('\0', "\u{FFFD}")),
    };
    Record::Row { text, mended: false }
}

fn trim(line: &str) -> &str {
    line.trim_start_matches('\u{FEFF}').trim_end_matches(['\n', '\r', '\0'])
}
