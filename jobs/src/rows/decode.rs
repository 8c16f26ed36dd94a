//! A file's bytes as a stream of UTF-8 with no byte-order mark, in which every line ends with `\n`.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;

use anyhow::{bail, ensure};

/// Also how far into a file its header is looked for.
const CHUNK_BYTES: u64 = 256 << 10;
const LONGEST_ROW_BYTES: usize = 32 << 20;

type ByteOrder = fn([u8; 2]) -> u16;

pub struct Input {
    file: File,
    utf16: Option<ByteOrder>,
    /// Read but not yet decoded.
    raw: Vec<u8>,
    decoded: Vec<u8>,
    consumed: usize,
    last_byte: u8,
    row_bytes: usize,
    exhausted: bool,
}

impl Input {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        // Opening a named pipe would wait for ever.
        ensure!(std::fs::metadata(path)?.is_file(), "it is not a regular file");
        let (file, mut raw) = (File::open(path)?, Vec::new());
        (&file).take(8).read_to_end(&mut raw)?;
        let (mark_bytes, utf16): (usize, Option<ByteOrder>) = match raw[..] {
            [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => bail!("it is a workbook; save the sheet as CSV"),
            [0x1F, 0x8B, ..] => bail!("it is compressed; unpack it first"),
            [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => bail!("it is UTF-32; save the file as UTF-8"),
            [0xEF, 0xBB, 0xBF, ..] => (3, None),
            [0xFF, 0xFE, ..] => (2, Some(u16::from_le_bytes)),
            [0xFE, 0xFF, ..] => (2, Some(u16::from_be_bytes)),
            [1..=255, 0, 1..=255, 0, ..] => (0, Some(u16::from_le_bytes)),
            [0, 1..=255, 0, 1..=255, ..] => (0, Some(u16::from_be_bytes)),
            _ => (0, None),
        };
        raw.drain(..mark_bytes);
        let decoded = Vec::new();
        let mut input =
            Self { file, utf16, raw, decoded, consumed: 0, last_byte: b'\n', row_bytes: 0, exhausted: false };
        input.fill_buf()?;
        Ok(input)
    }

    /// The start of the file, before anything is consumed.
    pub fn start(&self) -> &[u8] {
        &self.decoded
    }

    /// Starts the count towards the longest row afresh.
    pub fn begin_row(&mut self) {
        self.row_bytes = 0;
    }

    /// Whether a read has asked for more than the file holds.
    pub fn is_exhausted(&self) -> bool {
        self.exhausted
    }

    fn refill(&mut self) -> io::Result<()> {
        if self.row_bytes > LONGEST_ROW_BYTES {
            return Err(io::Error::other("this row is over 32 MiB long; look for a quote that is never closed"));
        }
        self.decoded.clear();
        self.consumed = 0;
        while self.decoded.is_empty() && !self.exhausted {
            let ended = (&self.file).take(CHUNK_BYTES).read_to_end(&mut self.raw)? == 0;
            match self.utf16 {
                Some(unit) => self.transcode(unit, ended)?,
                None => std::mem::swap(&mut self.raw, &mut self.decoded),
            }
            self.unify_line_ends();
            if ended && self.decoded.is_empty() {
                match std::mem::replace(&mut self.last_byte, b'\n') {
                    b'\n' | b'\r' => self.exhausted = true,
                    _ => self.decoded.push(b'\n'),
                }
            }
        }
        self.row_bytes += self.decoded.len();
        Ok(())
    }

    fn transcode(&mut self, unit: ByteOrder, ended: bool) -> io::Result<()> {
        let damaged = || io::Error::other("the file starts as UTF-16 but is not; save it as UTF-8");
        let mut pairs = self.raw.as_chunks().0;
        // The second half of a surrogate pair may be in the next chunk.
        if let [before @ .., last] = pairs
            && (0xD800..0xDC00).contains(&unit(*last))
        {
            pairs = before;
        }
        for character in char::decode_utf16(pairs.iter().map(|pair| unit(*pair))) {
            self.decoded.extend_from_slice(character.map_err(|_| damaged())?.encode_utf8(&mut [0; 4]).as_bytes());
        }
        let used = pairs.len() * 2;
        self.raw.drain(..used);
        if ended && !self.raw.is_empty() { Err(damaged()) } else { Ok(()) }
    }

    fn unify_line_ends(&mut self) {
        let Some(&last_byte) = self.decoded.last() else { return };
        let mut after_return = std::mem::replace(&mut self.last_byte, last_byte) == b'\r';
        if after_return || self.decoded.contains(&b'\r') {
            self.decoded.retain_mut(|byte| {
                let second_half = after_return && *byte == b'\n';
                after_return = *byte == b'\r';
                if after_return {
                    *byte = b'\n';
                }
                !second_half
            });
        }
    }
}

impl BufRead for Input {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.consumed == self.decoded.len() {
            self.refill()?;
        }
        Ok(&self.decoded[self.consumed..])
    }

    fn consume(&mut self, bytes: usize) {
        self.consumed += bytes;
    }
}

impl Read for Input {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let bytes = self.fill_buf()?.read(into)?;
        self.consume(bytes);
        Ok(bytes)
    }
}
