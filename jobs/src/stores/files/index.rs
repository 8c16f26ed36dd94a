//! Where the rows of a store's files lie. One survey cuts them into small blocks, so that any row can be found by
//! reading one.
//!
//! A row's `rowid` is its line, counted on through the files in their order.

use std::ops::{Range, RangeInclusive};

use anyhow::{Context, ensure};
use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};

use super::listing::{LARGEST_TEXT_BYTES, Listing};
use super::records::{self, Check, Record, Records};
use crate::stores::{Format, Image, LineCounts};

/// A longer block is a single row.
pub const BLOCK_BYTES: u64 = 16 << 10;

#[derive(Serialize, Deserialize)]
pub struct Index {
    pub format: Format,
    pub files: Vec<IndexedFile>,
    pub blocks: Vec<Block>,
    pub counts: LineCounts,
}

#[derive(Serialize, Deserialize)]
pub struct IndexedFile {
    /// `None` in a snapshot that has no listing.
    pub about: Option<About>,
    format: Format,
    encoding: String,
    /// Where its text starts in the image.
    start: u64,
    /// The lines of all the files before it.
    pub lines_before: u64,
    lines: u64,
    pub bad_lines: u64,
}

#[derive(Serialize, Deserialize)]
pub struct About {
    pub name: String,
    pub bytes: u64,
    pub modified: i64,
}

/// It lies within one file, and begins and ends with a row of the table.
#[derive(Serialize, Deserialize)]
pub struct Block {
    pub file: usize,
    bytes: Range<u64>,
    pub first_rowid: u64,
    pub last_rowid: u64,
    /// None of its lines is bad or needs mending, so none need be parsed again.
    clean: bool,
}

/// The rows of one block.
#[derive(Default)]
pub struct Rows {
    pub text: String,
    pub list: Vec<Row>,
}

pub struct Row {
    pub rowid: u64,
    /// Its position in the block's text.
    pub text: Range<usize>,
}

impl IndexedFile {
    /// The rowids of those of these lines that it has.
    pub fn rowids(&self, lines: &RangeInclusive<u64>) -> RangeInclusive<u64> {
        let first = (*lines.start()).clamp(1, self.lines + 1);
        let last = (*lines.end()).min(self.lines);
        self.lines_before + first..=self.lines_before + last
    }
}

impl Index {
    pub fn empty(format: Format) -> Self {
        Self { format, files: Vec::new(), blocks: Vec::new(), counts: LineCounts::default() }
    }

    pub fn survey(
        format: Format,
        image: &dyn Image,
        listing: Option<&Listing>,
        check: Check<'_>,
    ) -> anyhow::Result<Self> {
        let Some(listing) = listing else {
            ensure!(image.bytes() <= LARGEST_TEXT_BYTES, "the log is over {} GiB; rotate it", LARGEST_TEXT_BYTES >> 30);
            let mut index = Self::empty(format);
            index.add(None, format, image, 0..image.bytes(), check)?;
            return Ok(index);
        };
        listing.check_layout(image, check)?;
        let mut index = Self::empty(listing.format());
        for (number, file) in listing.files().iter().enumerate() {
            let about = About { name: file.name.clone(), bytes: file.bytes, modified: file.modified };
            let format = Format::with_number(file.format).context("a file is of an unknown format")?;
            index.add(Some(about), format, image, listing.text_range(number), check)?;
        }
        Ok(index)
    }

    fn add(
        &mut self,
        about: Option<About>,
        format: Format,
        image: &dyn Image,
        range: Range<u64>,
        check: Check<'_>,
    ) -> anyhow::Result<()> {
        let syntax = records::syntax_of(format)?;
        let encoding = records::encoding_of(image, range.clone())?;
        let file = self.files.len();
        let lines_before = self.files.last().map_or(0, |last| last.lines_before + last.lines);
        let bad_before = self.counts.bad_lines;
        let mut records = Records::new(image, (syntax.cutter)(encoding, true), range.clone(), check);
        let mut line = 0;
        let mut last_bad_rowid = None;
        loop {
            let start = records.offset();
            let Some(bytes) = records.next()? else { break };
            line += 1;
            let rowid = lines_before + line;
            let mended = match (syntax.read)(bytes, encoding) {
                Record::Row { mended, .. } => mended,
                Record::Blank => continue,
                Record::Bad => {
                    self.counts.add_bad(line);
                    last_bad_rowid = Some(rowid);
                    continue;
                }
            };
            self.counts.lines += 1;
            let end = records.offset();
            match self.blocks.last_mut() {
                Some(block) if block.file == file && end - block.bytes.start <= BLOCK_BYTES => {
                    block.bytes.end = end;
                    block.last_rowid = rowid;
                    block.clean &= !mended && last_bad_rowid.is_none_or(|bad| bad < block.first_rowid);
                }
                _ => {
                    let block =
                        Block { file, bytes: start..end, first_rowid: rowid, last_rowid: rowid, clean: !mended };
                    self.blocks.push(block);
                }
            }
        }
        if records.is_broken() && last_bad_rowid != Some(lines_before + line) {
            self.counts.add_bad(line + 1);
        }
        let bad_lines = self.counts.bad_lines - bad_before;
        let encoding = encoding.name().to_owned();
        let start = range.start;
        self.files.push(IndexedFile { about, format, encoding, start, lines_before, lines: line, bad_lines });
        Ok(())
    }

    pub fn row_count(&self) -> u64 {
        self.counts.lines - self.counts.bad_lines
    }

    pub fn read(&self, image: &dyn Image, block: &Block) -> anyhow::Result<Rows> {
        let file = &self.files[block.file];
        let syntax = records::syntax_of(file.format)?;
        let encoding = Encoding::for_label(file.encoding.as_bytes()).unwrap_or(UTF_8);
        let cutter = (syntax.cutter)(encoding, block.bytes.start == file.start);
        let read = if block.clean { syntax.reread } else { syntax.read };
        let mut records = Records::new(image, cutter, block.bytes.clone(), &|| Ok(()));
        let mut rows = Rows::default();
        rows.text.reserve((block.bytes.end - block.bytes.start).min(BLOCK_BYTES) as usize);
        for rowid in block.first_rowid.. {
            let Some(bytes) = records.next()? else { break };
            if let Record::Row { text, .. } = read(bytes, encoding) {
                let start = rows.text.len();
                rows.text.push_str(&text);
                rows.list.push(Row { rowid, text: start..rows.text.len() });
            }
        }
        ensure!(rows.list.last().is_some_and(|row| row.rowid == block.last_rowid), "the kept files have changed");
        Ok(rows)
    }
}
