//! A log that is still being written, up to its last whole line.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::bail;

use super::lines::{self, Check, LONGEST_LINE_BYTES, Line, PIECE_BYTES};
use crate::stores::Image;

const EDGE_BYTES: u64 = 4096;

#[derive(Debug, thiserror::Error)]
#[error("it was cut short or rewritten while it was being read; try again once it has been rotated")]
pub struct Rewritten;

/// The open file stays the same log even if it is renamed. One that is rotated by being emptied in
/// place is noticed by its length, or by its first and last bytes.
pub struct LiveLog {
    file: File,
    bytes: u64,
    edges: [Vec<u8>; 2],
}

impl LiveLog {
    pub fn new(file: File, check: Check<'_>) -> anyhow::Result<Self> {
        let mut log = Self { bytes: file.metadata()?.len(), file, edges: Default::default() };
        log.bytes = log.whole_lines_bytes(check)?;
        log.edges = log.read_edges()?;
        Ok(log)
    }

    /// Fails if what has been read may not all belong to one log.
    pub fn confirm(&self) -> anyhow::Result<()> {
        if self.read_edges()? == self.edges { Ok(()) } else { Err(Rewritten.into()) }
    }

    fn read(&self, start: u64, end: u64) -> anyhow::Result<Vec<u8>> {
        let mut bytes = vec![0; (end - start) as usize];
        self.read_at(&mut bytes, start)?;
        Ok(bytes)
    }

    fn read_edges(&self) -> anyhow::Result<[Vec<u8>; 2]> {
        let length = self.bytes.min(EDGE_BYTES);
        Ok([self.read(0, length)?, self.read(self.bytes - length, self.bytes)?])
    }

    fn whole_lines_bytes(&self, check: Check<'_>) -> anyhow::Result<u64> {
        let encoding = lines::encoding_of(self)?;
        let end = self.last_line_end(lines::newline(encoding), check)?;
        // Otherwise the whole file would pass for one half-written line, and read as an empty log.
        if end == 0 && self.read(0, self.bytes.min(PIECE_BYTES))?.windows(3).any(|bytes| bytes == b"}\r{") {
            bail!("its lines end in a carriage return alone; save it with LF or CRLF line ends");
        }
        if self.bytes - end > LONGEST_LINE_BYTES as u64 {
            return Ok(end);
        }
        let finished = Line::read(&self.read(end, self.bytes)?, encoding).is_finished();
        Ok(if finished { self.bytes } else { end })
    }

    /// Just past the last newline, or 0.
    fn last_line_end(&self, newline: &[u8], check: Check<'_>) -> anyhow::Result<u64> {
        let mut end = self.bytes - self.bytes % newline.len() as u64;
        while end > 0 {
            check()?;
            let start = end.saturating_sub(PIECE_BYTES);
            let piece = self.read(start, end)?;
            if let Some(units) = piece.chunks_exact(newline.len()).rposition(|unit| unit == newline) {
                return Ok(start + ((units + 1) * newline.len()) as u64);
            }
            end = start;
        }
        Ok(0)
    }
}

impl Image for LiveLog {
    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> anyhow::Result<()> {
        match self.file.read_exact_at(buffer, offset) {
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Err(Rewritten.into()),
            other => Ok(other?),
        }
    }
}
