//! Cutting a log into lines, and what each one counts as.

use std::borrow::Cow;
use std::io::BufRead;
use std::ops::Range;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use lantern_base::text;

use crate::rows::with_finite_numbers;
use crate::stores::Image;

/// A longer line is a bad line.
pub const LONGEST_LINE_BYTES: usize = 8 << 20;
/// How much is read at once. It is even, so that no unit of UTF-16 is cut in two.
pub const PIECE_BYTES: u64 = 64 << 10;

/// Fails once the work must end.
pub type Check<'a> = &'a dyn Fn() -> anyhow::Result<()>;

pub fn encoding_of(log: &dyn Image) -> anyhow::Result<&'static Encoding> {
    let mut start = vec![0; log.bytes().min(text::MARK_BYTES) as usize];
    log.read_at(&mut start, 0)?;
    Ok(text::encoding_of(&start)?.0)
}

pub fn newline(encoding: &'static Encoding) -> &'static [u8] {
    if encoding == UTF_16LE {
        b"\n\0"
    } else if encoding == UTF_16BE {
        b"\0\n"
    } else {
        b"\n"
    }
}

/// The lines in a range of a log, which begins at a line's start.
pub struct Lines<'a> {
    log: &'a dyn Image,
    newline: &'static [u8],
    check: Check<'a>,
    unread: Range<u64>,
    piece: Vec<u8>,
    /// How much of the piece has been given out.
    used: usize,
    line: Vec<u8>,
}

impl<'a> Lines<'a> {
    pub fn new(log: &'a dyn Image, encoding: &'static Encoding, range: Range<u64>, check: Check<'a>) -> Self {
        Self { log, newline: newline(encoding), check, unread: range, piece: Vec::new(), used: 0, line: Vec::new() }
    }

    /// Where the next line starts.
    pub fn offset(&self) -> u64 {
        self.unread.start - (self.piece.len() - self.used) as u64
    }

    /// With its line end. Of a line that is too long, only enough to show that is kept.
    pub fn next(&mut self) -> anyhow::Result<Option<&[u8]>> {
        self.line.clear();
        while self.used < self.piece.len() || self.read_piece()? {
            let rest = &self.piece[self.used..];
            let part = &rest[..line_length(rest, self.newline)?];
            self.used += part.len();
            if self.line.len() <= LONGEST_LINE_BYTES {
                self.line.extend_from_slice(part);
            }
            if part.ends_with(self.newline) {
                break;
            }
        }
        Ok(if self.line.is_empty() { None } else { Some(&self.line) })
    }

    /// Says whether there was one.
    fn read_piece(&mut self) -> anyhow::Result<bool> {
        if self.unread.is_empty() {
            return Ok(false);
        }
        (self.check)()?;
        let length = PIECE_BYTES.min(self.unread.end - self.unread.start);
        self.piece = vec![0; length as usize];
        self.log.read_at(&mut self.piece, self.unread.start)?;
        self.unread.start += length;
        self.used = 0;
        Ok(true)
    }
}

/// Up to the end of the first newline, or all of the bytes if they have none.
fn line_length(mut bytes: &[u8], newline: &[u8]) -> std::io::Result<usize> {
    if let [newline] = newline {
        return bytes.skip_until(*newline);
    }
    let units = bytes.chunks_exact(newline.len()).position(|unit| unit == newline);
    Ok(units.map_or(bytes.len(), |units| (units + 1) * newline.len()))
}

pub enum Line<'a> {
    Json {
        text: Cow<'a, str>,
        /// Whether it is JSON only after a change.
        mended: bool,
    },
    Blank,
    Bad,
}

impl<'a> Line<'a> {
    pub fn read(bytes: &'a [u8], encoding: &'static Encoding) -> Self {
        let unchecked = Self::read_unchecked(bytes, encoding);
        let Self::Json { text, .. } = &unchecked else { return unchecked };
        if is_json(text) {
            return unchecked;
        }
        let mended = with_finite_numbers(text);
        if is_json(&mended) { Self::Json { text: mended.into(), mended: true } } else { Self::Bad }
    }

    /// Takes any text for JSON. It loses a byte-order mark, its line end and the space around it.
    pub fn read_unchecked(bytes: &'a [u8], encoding: &'static Encoding) -> Self {
        fn trim(text: &str) -> &str {
            text.trim_start_matches('\u{FEFF}').trim_ascii()
        }
        if bytes.len() > LONGEST_LINE_BYTES {
            return Self::Bad;
        }
        let text = if encoding == UTF_8 {
            str::from_utf8(bytes).ok().map(|text| Cow::Borrowed(trim(text)))
        } else {
            let decoded = encoding.decode_without_bom_handling_and_without_replacement(bytes);
            decoded.map(|text| Cow::Owned(trim(&text).to_owned()))
        };
        match text {
            None => Self::Bad,
            Some(text) if text.is_empty() => Self::Blank,
            Some(text) => Self::Json { text, mended: false },
        }
    }

    /// Whether it counts without its line end, which editors leave off. Of all JSON, only a number can be valid yet
    /// unfinished.
    pub fn is_finished(&self) -> bool {
        matches!(self, Self::Json { text, .. } if !text.ends_with(char::is_numeric))
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}
