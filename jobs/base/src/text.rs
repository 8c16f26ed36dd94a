//! Text coming in, from files as editors save them (UTF-8 with or without a BOM, or UTF-16 with one), and text going
//! out in messages.

use std::borrow::Cow;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, bail};
use encoding_rs::{Encoding, UTF_8};
use regex::Regex;

/// How much of a file's start [`encoding_of`] needs.
pub const MARK_BYTES: u64 = 4;

/// The encoding that a byte-order mark names, or else UTF-8, and the length of the mark.
pub fn encoding_of(start: &[u8]) -> anyhow::Result<(&'static Encoding, usize)> {
    // These two would decode without an error, to text that is full of NULs.
    match start {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => bail!("it is UTF-32; save the file as UTF-8"),
        [1..=255, 0, ..] | [0, 1..=255, ..] => {
            bail!("it has NUL bytes, as UTF-16 without a byte-order mark does; save the file as UTF-8")
        }
        _ => Ok(Encoding::for_bom(start).unwrap_or((UTF_8, 0))),
    }
}

/// The text without its byte-order mark. Line ends are left as they are.
pub fn decode(bytes: &[u8]) -> anyhow::Result<String> {
    let (encoding, mark_bytes) = encoding_of(bytes)?;
    let bytes = &bytes[mark_bytes..];
    match encoding.decode_without_bom_handling_and_without_replacement(bytes) {
        Some(text) => Ok(text.into_owned()),
        None if encoding == UTF_8 => {
            let valid = &bytes[..Encoding::utf8_valid_up_to(bytes)];
            let line = 1 + valid.iter().filter(|byte| **byte == b'\n').count();
            bail!("line {line} is not UTF-8; save the file as UTF-8")
        }
        None => bail!("it starts as UTF-16 but is not; save the file as UTF-8"),
    }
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

/// A program's output without a terminal's colours and other controls, and with only the last state of a line that
/// was written over, as a progress bar is.
pub fn as_displayed(output: &str) -> String {
    /// ECMA-48's control sequences, its strings such as titles and links, its other escapes, and lone controls.
    static CONTROLS: LazyLock<Regex> = LazyLock::new(|| {
        let forms = [
            r"\x1b\[[0-?]*[ -/]*[@-~]?",
            r"\x1b[\]PX^_][^\x07\x1b\n]*",
            r"\x1b[ -/]*[0-~]",
            r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]",
        ];
        Regex::new(&forms.join("|")).expect("a valid pattern")
    });
    let plain = CONTROLS.replace_all(output, "");
    let lines = plain.split('\n').map(|line| line.rsplit('\r').find(|state| !state.is_empty()).unwrap_or_default());
    lines.collect::<Vec<_>>().join("\n")
}

/// The candidate most like `word`.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    by_likeness(word, candidates.into_iter().map(|name| (name, name))).into_iter().next()
}

/// The items, from the one whose name is most like `word`.
pub fn by_likeness<'a, T>(word: &str, named: impl IntoIterator<Item = (&'a str, T)>) -> Vec<T> {
    let word = word.to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        // In a short word, one slip would otherwise count for more than a common start.
        let one_slip = f64::from(u8::from(strsim::damerau_levenshtein(&word, &name) <= 1));
        one_slip + strsim::normalized_damerau_levenshtein(&word, &name) + strsim::jaro_winkler(&word, &name)
    };
    let mut ranked: Vec<(f64, T)> = named.into_iter().map(|(name, item)| (likeness(name), item)).collect();
    ranked.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    ranked.into_iter().map(|(_, item)| item).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn a_terminals_controls_are_not_displayed() {
        let printed = "\x1b[1;31mred\x1b(B\x1b[m\r\n\x1b]0;title\x07 5%\r50%\r\x1b[2Kdone\n\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\\t[1m\x1b[3";
        assert_eq!(as_displayed(printed), "red\ndone\nlink\t[1m");
    }

    #[test]
    fn a_byte_order_mark_names_the_encoding_and_is_left_out() {
        let marked = "\u{feff}a = '🏮'\r\n";
        for bytes in [marked.into(), utf16(marked, u16::to_le_bytes), utf16(marked, u16::to_be_bytes)] {
            assert_eq!(decode(&bytes).unwrap(), "a = '🏮'\r\n");
        }
    }

    #[test]
    fn what_is_not_text_is_refused_with_the_cause() {
        for (bytes, cause) in [
            (utf16("on", u16::to_le_bytes), "UTF-16 without a byte-order mark"),
            (utf16("on", u16::to_be_bytes), "UTF-16 without a byte-order mark"),
            (b"\xFF\xFE\0\0a\0\0\0".to_vec(), "UTF-32"),
            (b"\xFF\xFEa\0b".to_vec(), "starts as UTF-16 but is not"),
            (b"\xFF\xFE\x3D\xD8a\0".to_vec(), "starts as UTF-16 but is not"),
            (b"\xEF\xBB\xBFa\nn\xE9\n".to_vec(), "line 2 is not UTF-8"),
        ] {
            let error = decode(&bytes).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
