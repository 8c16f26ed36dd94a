//! A log as an SQLite file with the table `log(line, json)`, whose pages are made as they are read.
//!
//! So an audit needs no second copy of the log, and gets an ordinary table, which any connection
//! can attach, index and join. One survey of the log decides which lines go on which leaf. The file
//! is then the schema, each leaf followed by its overflow pages, and the interior pages by level.

mod btree;
mod lines;

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, ensure};
use lantern_agent::snapshot::log::{Encoding, Line};
use lantern_base::stop::Stop;
use serde::{Deserialize, Serialize};

use super::reader::{Image, Reader};
use btree::{LEAF_ROOM_BYTES, MOST_CHILDREN, PAGE_BYTES, Row};
use lines::Lines;

const NAMED_BAD_LINES: usize = 10;
/// Bounds the memory that a layout takes, and the table at 32 GiB.
const MOST_PAGES: u32 = 1 << 21;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogCounts {
    /// Lines that are not blank, the bad ones among them.
    pub lines: u64,
    /// Lines that are not JSON, and so are not in the table.
    pub bad_lines: u64,
    /// The numbers of the first few, counting from 1 as an editor does.
    pub first_bad_lines: Vec<u64>,
}

struct Leaf {
    /// Where its first row is in the log.
    offset: u64,
    first_line: u64,
    position: u32,
    rows: u16,
}

pub struct Layout {
    encoding: Encoding,
    leaves: Vec<Leaf>,
    /// The positions of the interior pages, by level from the lowest.
    levels: Vec<Range<u32>>,
    root: u32,
    pages: u32,
}

impl Layout {
    pub fn survey(log: Reader, stop: &Stop) -> anyhow::Result<(Self, LogCounts)> {
        let mut lines = Lines::new(log);
        let encoding = lines.encoding()?;
        let (mut counts, mut leaves) = (LogCounts::default(), Vec::new());
        let mut leaf = Leaf { offset: 0, first_line: 1, position: 2, rows: 0 };
        let (mut room_bytes, mut next_position, mut checked_offset) = (LEAF_ROOM_BYTES, 3, 0);
        for number in 1.. {
            let offset = lines.offset;
            if offset >= checked_offset {
                stop.check()?;
                checked_offset = offset + (1 << 20);
            }
            match lines.next(encoding)? {
                None => break,
                Some(Line::Blank) => continue,
                Some(Line::Bad) => {
                    counts.bad_lines += 1;
                    counts.first_bad_lines.extend((counts.first_bad_lines.len() < NAMED_BAD_LINES).then_some(number));
                }
                Some(Line::Json(json)) => {
                    let row = Row::new(number, &json);
                    if row.leaf_bytes() > room_bytes {
                        let next = Leaf { offset, first_line: number, position: next_position, rows: 0 };
                        leaves.push(std::mem::replace(&mut leaf, next));
                        (room_bytes, next_position) = (LEAF_ROOM_BYTES, next_position + 1);
                    }
                    leaf.rows += 1;
                    // A leaf is made together with its overflow pages, so it gets one long line at most.
                    room_bytes = if row.overflow_pages() > 0 { 0 } else { room_bytes - row.leaf_bytes() };
                    next_position += row.overflow_pages();
                    ensure!(next_position <= MOST_PAGES, "the log would make a table of over 32 GiB; rotate it");
                }
            }
            counts.lines += 1;
        }
        leaves.push(leaf);
        Ok((Self::over(leaves, next_position, encoding), counts))
    }

    fn over(leaves: Vec<Leaf>, mut next_position: u32, encoding: Encoding) -> Self {
        let (mut levels, mut width) = (Vec::new(), leaves.len());
        while width > 1 {
            width = width.div_ceil(MOST_CHILDREN);
            levels.push(next_position..next_position + width as u32);
            next_position += width as u32;
        }
        let root = levels.last().map_or(2, |top| top.start);
        Self { encoding, leaves, levels, root, pages: btree::page_number(next_position - 1) }
    }

    /// How many pages a height has. The leaves are at height 0.
    fn width(&self, height: usize) -> usize {
        if height == 0 { self.leaves.len() } else { self.levels[height - 1].len() }
    }

    fn position(&self, height: usize, index: usize) -> u32 {
        if height == 0 { self.leaves[index].position } else { self.levels[height - 1].start + index as u32 }
    }

    /// Children are shared out evenly, so that no interior page is left with only one.
    fn first_child(&self, height: usize, index: usize) -> usize {
        index * self.width(height - 1) / self.width(height)
    }

    fn first_line(&self, height: usize, index: usize) -> u64 {
        self.leaves[(1..=height).rev().fold(index, |index, height| self.first_child(height, index))].first_line
    }

    fn write_interior(&self, page: &mut [u8], height: usize, index: usize) {
        let last = self.first_child(height, index + 1) - 1;
        let cell =
            |child| btree::interior_cell(self.position(height - 1, child), self.first_line(height - 1, child + 1) - 1);
        let cells: Vec<_> = (self.first_child(height, index)..last).map(cell).collect();
        btree::write_page(page, 0, &cells, Some(self.position(height - 1, last)));
    }
}

pub struct LogTable {
    layout: Arc<Layout>,
    lines: Lines,
    /// The pages made last, and their positions.
    made: Vec<u8>,
    made_positions: Range<u32>,
}

impl LogTable {
    pub fn new(layout: Arc<Layout>, log: Reader) -> Self {
        Self { layout, lines: Lines::new(log), made: Vec::new(), made_positions: 0..0 }
    }

    fn page(&mut self, number: u32) -> anyhow::Result<&[u8]> {
        let Some(position) = btree::position(number) else { return Ok(&[0; PAGE_BYTES]) };
        if !self.made_positions.contains(&position) {
            self.made_positions = 0..0;
            self.made.clear();
            self.made.resize(PAGE_BYTES, 0);
            let first = self.make(position)?;
            self.made_positions = first..first + (self.made.len() / PAGE_BYTES) as u32;
        }
        let start = (position - self.made_positions.start) as usize * PAGE_BYTES;
        self.made.get(start..start + PAGE_BYTES).context("the log's table has no such page")
    }

    /// Makes the page, and any that go with it. Gives the position of the first.
    fn make(&mut self, position: u32) -> anyhow::Result<u32> {
        let layout = &*self.layout;
        if position == 1 {
            btree::write_schema(&mut self.made, layout.root, layout.pages);
            return Ok(position);
        }
        if let Some(level) = layout.levels.iter().position(|level| level.contains(&position)) {
            layout.write_interior(&mut self.made, level + 1, (position - layout.levels[level].start) as usize);
            return Ok(position);
        }
        let leaf = &layout.leaves[layout.leaves.partition_point(|leaf| leaf.position <= position) - 1];
        self.lines.offset = leaf.offset;
        let (mut cells, mut number, mut cells_bytes) = (Vec::new(), leaf.first_line, 0);
        while cells.len() < leaf.rows.into() {
            if let Line::Json(json) = self.lines.next(layout.encoding)?.context("the kept log has changed")? {
                let row = Row::new(number, &json);
                cells_bytes += row.leaf_bytes();
                cells.push(row.write(&mut self.made, leaf.position));
            }
            number += 1;
        }
        ensure!(cells_bytes <= LEAF_ROOM_BYTES, "the kept log has changed");
        btree::write_page(&mut self.made, 0, &cells, None);
        Ok(leaf.position)
    }
}

impl Image for LogTable {
    fn bytes(&self) -> u64 {
        u64::from(self.layout.pages) * PAGE_BYTES as u64
    }

    fn read_at(&mut self, mut buffer: &mut [u8], mut offset: u64) -> anyhow::Result<()> {
        while !buffer.is_empty() {
            let rest = &self.page((offset / PAGE_BYTES as u64) as u32 + 1)?[offset as usize % PAGE_BYTES..];
            let length = rest.len().min(buffer.len());
            buffer[..length].copy_from_slice(&rest[..length]);
            buffer = &mut buffer[length..];
            offset += length as u64;
        }
        Ok(())
    }
}
