//! JSON Lines logs: what counts as a line, and a live log up to its last whole one.

use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use lantern_base::stop::Stop;
use lantern_jobs::rows::with_finite_numbers;

use super::{Source, access};

/// The table that a log reads as.
pub const TABLE: &str = "CREATE TABLE log(line INTEGER PRIMARY KEY, json TEXT NOT NULL)";
/// A longer line is a bad line.
pub const LONGEST_LINE_BYTES: usize = 8 << 20;
const PIECE_BYTES: u64 = 64 << 10;
const MARK_BYTES: u64 = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Utf8,
    Utf16Little,
    Utf16Big,
}

impl Encoding {
    /// From the first bytes of a file.
    pub fn detect(start: &[u8]) -> Self {
        match start {
            [0xFF, 0xFE, ..] => Self::Utf16Little,
            [0xFE, 0xFF, ..] => Self::Utf16Big,
            _ => Self::Utf8,
        }
    }

    pub fn newline(self) -> &'static [u8] {
        match self {
            Self::Utf8 => b"\n",
            Self::Utf16Little => b"\n\0",
            Self::Utf16Big => b"\0\n",
        }
    }

    /// A line's text, without a byte-order mark, its line end or the space around it.
    fn text(self, line: &[u8]) -> Option<Cow<'_, str>> {
        fn trim(text: &str) -> &str {
            text.trim_start_matches('\u{FEFF}').trim_ascii()
        }
        let unit = match self {
            Self::Utf8 => return str::from_utf8(line).ok().map(|text| trim(text).into()),
            Self::Utf16Little => u16::from_le_bytes,
            Self::Utf16Big => u16::from_be_bytes,
        };
        let (pairs, []) = line.as_chunks() else { return None };
        let text: Result<String, _> = char::decode_utf16(pairs.iter().map(|pair| unit(*pair))).collect();
        text.ok().map(|text| trim(&text).to_owned().into())
    }
}

pub enum Line<'a> {
    Json(Cow<'a, str>),
    Blank,
    Bad,
}

impl<'a> Line<'a> {
    pub fn read(bytes: &'a [u8], encoding: Encoding) -> Self {
        let is_json = |text: &str| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        match Some(bytes).filter(|bytes| bytes.len() <= LONGEST_LINE_BYTES).and_then(|bytes| encoding.text(bytes)) {
            None => Self::Bad,
            Some(text) if text.is_empty() => Self::Blank,
            Some(text) if is_json(&text) => Self::Json(text),
            Some(text) => match with_finite_numbers(&text) {
                mended if is_json(&mended) => Self::Json(mended.into()),
                _ => Self::Bad,
            },
        }
    }

    /// Whether it counts without its line end, which editors leave off. Of all JSON, only a number can be valid yet
    /// unfinished.
    pub fn is_finished(&self) -> bool {
        matches!(self, Self::Json(text) if !text.ends_with(char::is_numeric))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it was cut short or rewritten each time that it was read; try again once it has been rotated")]
pub(super) struct Rewritten;

/// The open file stays the same log even if it is renamed. One that is rotated by being emptied in
/// place is noticed by its length, or by its first and last bytes.
pub(super) struct LiveLog {
    file: File,
    bytes: u64,
    marks: [Vec<u8>; 2],
}

impl LiveLog {
    pub fn open(path: &Path, stop: &Stop) -> anyhow::Result<Self> {
        let file = File::open(access::locate(path)?.0)?;
        let mut log = Self { bytes: file.metadata()?.len(), file, marks: Default::default() };
        log.bytes = log.whole_lines_bytes(stop)?;
        log.marks = log.read_marks()?;
        Ok(log)
    }

    fn read(&self, start: u64, end: u64) -> anyhow::Result<Vec<u8>> {
        let mut bytes = vec![0; (end - start) as usize];
        self.read_at(&mut bytes, start)?;
        Ok(bytes)
    }

    fn read_marks(&self) -> anyhow::Result<[Vec<u8>; 2]> {
        let length = self.bytes.min(MARK_BYTES);
        Ok([self.read(0, length)?, self.read(self.bytes - length, self.bytes)?])
    }

    fn whole_lines_bytes(&self, stop: &Stop) -> anyhow::Result<u64> {
        let encoding = Encoding::detect(&self.read(0, self.bytes.min(2))?);
        let newline = encoding.newline();
        let mut end = self.bytes - self.bytes % newline.len() as u64;
        while end > 0 {
            stop.check()?;
            let start = end.saturating_sub(PIECE_BYTES);
            let last = self.read(start, end)?.chunks_exact(newline.len()).rposition(|unit| unit == newline);
            end = start + last.map_or(0, |unit| (unit + 1) * newline.len()) as u64;
            if last.is_some() {
                break;
            }
        }
        // Otherwise the whole file would pass for one half-written line, and read as an empty log.
        if end == 0 && self.read(0, self.bytes.min(PIECE_BYTES))?.windows(3).any(|bytes| bytes == b"}\r{") {
            anyhow::bail!("its lines end in a carriage return alone; save it with LF or CRLF line ends");
        }
        if self.bytes - end > LONGEST_LINE_BYTES as u64 {
            return Ok(end);
        }
        let finished = Line::read(&self.read(end, self.bytes)?, encoding).is_finished();
        Ok(if finished { self.bytes } else { end })
    }
}

impl Source for LiveLog {
    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> anyhow::Result<()> {
        match self.file.read_exact_at(buffer, offset) {
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Err(Rewritten.into()),
            other => Ok(other?),
        }
    }

    fn confirm(&self) -> anyhow::Result<()> {
        if self.read_marks()? == self.marks { Ok(()) } else { Err(Rewritten.into()) }
    }
}
