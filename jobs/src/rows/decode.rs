//! A file's bytes as a stream of UTF-8 with no byte-order mark, in which every line ends with `\n`.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;

use anyhow::{bail, ensure};
use encoding_rs::{Decoder, DecoderResult, UTF_8};
use lantern_base::text;

/// Also how far into a file its header is looked for.
const CHUNK_BYTES: u64 = 256 << 10;
const LONGEST_ROW_BYTES: usize = 32 << 20;

pub struct Input {
    file: File,
    /// UTF-8 needs none. Its readers check it, since they can name the line.
    decoder: Option<Decoder>,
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
        let file = File::open(path)?;
        let mut raw = Vec::new();
        (&file).take(text::MARK_BYTES).read_to_end(&mut raw)?;
        match raw[..] {
            [b'P', b'K', 3, 4] | [0xD0, 0xCF, 0x11, 0xE0] => bail!("it is a workbook; save the sheet as CSV"),
            [0x1F, 0x8B, ..] => bail!("it is compressed; unpack it first"),
            _ => {}
        }
        let (encoding, mark_bytes) = text::encoding_of(&raw)?;
        raw.drain(..mark_bytes);
        let decoder = (encoding != UTF_8).then(|| encoding.new_decoder_without_bom_handling());
        let decoded = Vec::new();
        let mut input =
            Self { file, decoder, raw, decoded, consumed: 0, last_byte: b'\n', row_bytes: 0, exhausted: false };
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
            self.decode(ended)?;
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

    fn decode(&mut self, ended: bool) -> io::Result<()> {
        let Some(decoder) = &mut self.decoder else {
            std::mem::swap(&mut self.raw, &mut self.decoded);
            return Ok(());
        };
        let room = decoder.max_utf8_buffer_length_without_replacement(self.raw.len());
        self.decoded.resize(room.ok_or(io::ErrorKind::OutOfMemory)?, 0);
        let (result, _, written) = decoder.decode_to_utf8_without_replacement(&self.raw, &mut self.decoded, ended);
        self.decoded.truncate(written);
        self.raw.clear();
        if ended {
            // A decoder must not be used after its last call.
            self.decoder = None;
        }
        match result {
            DecoderResult::InputEmpty => Ok(()),
            _ => Err(io::Error::other("the file starts as UTF-16 but is not; save it as UTF-8")),
        }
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
