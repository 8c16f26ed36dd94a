//! The lines of a kept log, from any line's start.

use std::io::BufRead;

use lantern_agent::snapshot::log::{Encoding, LONGEST_LINE_BYTES, Line};
use lantern_agent::snapshot::pages::PAGE_BYTES;

use crate::vault::reader::{Image, Reader};

const PIECE_BYTES: u64 = 16 << 10;

pub struct Lines {
    log: Reader,
    piece: Vec<u8>,
    piece_offset: u64,
    line: Vec<u8>,
    /// Where the next line starts.
    pub offset: u64,
}

impl Lines {
    pub fn new(log: Reader) -> Self {
        Self { log, piece: Vec::new(), piece_offset: 0, line: Vec::new(), offset: 0 }
    }

    pub fn encoding(&mut self) -> anyhow::Result<Encoding> {
        let mut start = vec![0; self.log.bytes().min(2) as usize];
        self.log.read_at(&mut start, 0)?;
        Ok(Encoding::detect(&start))
    }

    pub fn next(&mut self, encoding: Encoding) -> anyhow::Result<Option<Line<'_>>> {
        let start = self.offset;
        let newline = encoding.newline();
        self.line.clear();
        while self.offset < self.log.bytes() {
            self.load()?;
            let rest = &self.piece[(self.offset - self.piece_offset) as usize..];
            let length = match encoding {
                Encoding::Utf8 => { rest }.skip_until(b'\n')?,
                _ => rest.chunks_exact(2).position(|unit| unit == newline).map_or(rest.len(), |unit| unit * 2 + 2),
            };
            self.offset += length as u64;
            if self.line.len() <= LONGEST_LINE_BYTES {
                self.line.extend_from_slice(&rest[..length]);
            }
            if rest[..length].ends_with(newline) {
                break;
            }
        }
        Ok((self.offset > start).then(|| Line::read(&self.line, encoding)))
    }

    /// Makes `piece` cover `offset`.
    fn load(&mut self) -> anyhow::Result<()> {
        if !(self.piece_offset..self.piece_offset + self.piece.len() as u64).contains(&self.offset) {
            self.piece_offset = self.offset - self.offset % PAGE_BYTES as u64;
            self.piece.resize((self.log.bytes() - self.piece_offset).min(PIECE_BYTES) as usize, 0);
            self.log.read_at(&mut self.piece, self.piece_offset).inspect_err(|_| self.piece.clear())?;
        }
        Ok(())
    }
}
