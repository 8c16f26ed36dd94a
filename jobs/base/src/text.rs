//! Text coming in, from files as editors save them (UTF-8 with or without a BOM, or UTF-16 with one), and text going
//! out in messages.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Context, anyhow};

/// The text without its byte-order mark. Line ends are left as they are.
pub fn decode(bytes: &[u8]) -> anyhow::Result<String> {
    match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8(rest.to_vec()).map_err(|error| {
            let line = 1 + rest[..error.utf8_error().valid_up_to()].iter().filter(|b| **b == b'\n').count();
            anyhow!("line {line} is not UTF-8; save the file as UTF-8")
        }),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> anyhow::Result<String> {
    let (pairs, odd) = bytes.as_chunks();
    let units: Vec<u16> = pairs.iter().map(|pair| unit(*pair)).collect();
    let text = String::from_utf16(&units).ok().filter(|_| odd.is_empty());
    text.context("it starts as UTF-16 but is not; save the file as UTF-8")
}

/// The text with CRLF read as LF, so that a multi-line string means the same however it was saved.
pub fn decode_lines(bytes: &[u8]) -> anyhow::Result<String> {
    decode(bytes).map(|text| text.replace("\r\n", "\n"))
}

pub fn read(path: &Path) -> anyhow::Result<String> {
    let text = std::fs::read(path).map_err(anyhow::Error::from).and_then(|bytes| decode_lines(&bytes));
    text.with_context(|| format!("cannot read {}", path.display()))
}

/// At most `limit` characters of `text`, for quoting a value in a message.
pub fn excerpt(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The candidate most like `word`.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let likeness =
        |known: &str| strsim::normalized_damerau_levenshtein(&word, known) + strsim::jaro_winkler(&word, known);
    candidates.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// `1 row`, `2 rows`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or_default();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// As `String::from_utf8_lossy`, which is slower over text that is valid.
pub fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

/// Two lower-case digits for each byte.
pub fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}

pub fn from_hex(digits: &str) -> Option<Vec<u8>> {
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok()).collect()
}
