//! Where a log's rows lie. One survey cuts the log into small blocks, so that any line can be found by reading one.

use std::ops::Range;
use std::sync::Arc;

use anyhow::ensure;
use encoding_rs::Encoding;

use super::lines::{self, Check, Line, Lines};
use crate::stores::{Image, LineCounts};

/// A longer block is a single line.
pub const BLOCK_BYTES: u64 = 16 << 10;
/// Bounds the memory that the list of blocks takes.
const LARGEST_LOG_BYTES: u64 = 32 << 30;

/// It begins and ends with a row of the table.
pub struct Block {
    bytes: Range<u64>,
    pub first_line: u64,
    pub last_line: u64,
    /// None of its lines is bad or needs mending, so none need be parsed again.
    clean: bool,
}

pub struct Blocks {
    log: Arc<dyn Image>,
    encoding: &'static Encoding,
    pub list: Vec<Block>,
    pub row_count: u64,
}

/// The rows of one block.
#[derive(Default)]
pub struct Rows {
    pub text: String,
    pub list: Vec<Row>,
}

pub struct Row {
    pub line: u64,
    /// Its position in the text.
    pub json: Range<usize>,
}

impl Blocks {
    pub fn survey(log: Arc<dyn Image>, check: Check<'_>) -> anyhow::Result<(Self, LineCounts)> {
        ensure!(log.bytes() <= LARGEST_LOG_BYTES, "the log is over {} GiB; rotate it", LARGEST_LOG_BYTES >> 30);
        let encoding = lines::encoding_of(&*log)?;
        let mut lines = Lines::new(&*log, encoding, 0..log.bytes(), check);
        let mut counts = LineCounts::default();
        let mut list: Vec<Block> = Vec::new();
        let mut last_bad_line = 0;
        for number in 1.. {
            let start = lines.offset();
            let Some(bytes) = lines.next()? else { break };
            let mended = match Line::read(bytes, encoding) {
                Line::Json { mended, .. } => mended,
                Line::Blank => continue,
                Line::Bad => {
                    counts.add_bad(number);
                    last_bad_line = number;
                    continue;
                }
            };
            counts.lines += 1;
            let end = lines.offset();
            match list.last_mut() {
                Some(block) if end - block.bytes.start <= BLOCK_BYTES => {
                    block.bytes.end = end;
                    block.last_line = number;
                    block.clean &= !mended && last_bad_line < block.first_line;
                }
                _ => list.push(Block { bytes: start..end, first_line: number, last_line: number, clean: !mended }),
            }
        }
        let row_count = counts.lines - counts.bad_lines;
        Ok((Self { log, encoding, list, row_count }, counts))
    }

    pub fn bytes(&self) -> u64 {
        self.log.bytes()
    }

    pub fn read(&self, block: &Block) -> anyhow::Result<Rows> {
        let mut lines = Lines::new(&*self.log, self.encoding, block.bytes.clone(), &|| Ok(()));
        let mut rows = Rows::default();
        rows.text.reserve((block.bytes.end - block.bytes.start) as usize);
        for line in block.first_line.. {
            let Some(bytes) = lines.next()? else { break };
            let read = if block.clean { Line::read_unchecked } else { Line::read };
            if let Line::Json { text, .. } = read(bytes, self.encoding) {
                let start = rows.text.len();
                rows.text.push_str(&text);
                rows.list.push(Row { line, json: start..rows.text.len() });
            }
        }
        ensure!(rows.list.last().is_some_and(|row| row.line == block.last_line), "the kept log has changed");
        Ok(rows)
    }
}
