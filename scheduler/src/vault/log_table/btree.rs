//! The pages of a one-table SQLite file, as sqlite.org/fileformat.html lays them out.
//!
//! Pages are given by position, from 1. A position becomes a page number by stepping over the page
//! that SQLite keeps for locks.

use lantern_agent::snapshot::log::TABLE;
use lantern_agent::snapshot::pages::SQLITE_MAGIC;

pub const PAGE_BYTES: usize = 16384;
/// The room in a leaf for cells and their pointers.
pub const LEAF_ROOM_BYTES: usize = PAGE_BYTES - 8;
/// An interior cell and its pointer take at most 15 bytes.
pub const MOST_CHILDREN: usize = 1000;
const LOCK_PAGE: u32 = (1 << 30) / PAGE_BYTES as u32 + 1;
const OVERFLOW_ROOM_BYTES: usize = PAGE_BYTES - 4;
const FILE_HEADER_BYTES: usize = 100;

pub fn page_number(position: u32) -> u32 {
    position + u32::from(position >= LOCK_PAGE)
}

/// `None` for the lock page.
pub fn position(page_number: u32) -> Option<u32> {
    (page_number != LOCK_PAGE).then(|| page_number - u32::from(page_number > LOCK_PAGE))
}

fn varint_bytes(value: u64) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

/// Every value here is far below 2^56, where the encoding changes.
fn push_varint(out: &mut Vec<u8>, value: u64) {
    let groups = (0..varint_bytes(value)).rev();
    out.extend(groups.map(|group| (value >> (7 * group)) as u8 & 0x7F | if group > 0 { 0x80 } else { 0 }));
}

fn text_type(text: &str) -> u64 {
    13 + 2 * text.len() as u64
}

/// How a row of the log is split between its leaf and overflow pages.
pub struct Row<'a> {
    line: u64,
    json: &'a str,
    payload_bytes: usize,
    local_bytes: usize,
}

impl<'a> Row<'a> {
    pub fn new(line: u64, json: &'a str) -> Self {
        let payload_bytes = 2 + varint_bytes(text_type(json)) + json.len();
        let (most, least) = (PAGE_BYTES - 35, (PAGE_BYTES - 12) * 32 / 255 - 23);
        let local_bytes = if payload_bytes <= most {
            payload_bytes
        } else {
            Some(least + (payload_bytes - least) % OVERFLOW_ROOM_BYTES).filter(|bytes| *bytes <= most).unwrap_or(least)
        };
        Self { line, json, payload_bytes, local_bytes }
    }

    pub fn overflow_pages(&self) -> u32 {
        (self.payload_bytes - self.local_bytes).div_ceil(OVERFLOW_ROOM_BYTES) as u32
    }

    /// The cell and its pointer.
    pub fn leaf_bytes(&self) -> usize {
        let link = if self.overflow_pages() > 0 { 4 } else { 0 };
        2 + varint_bytes(self.payload_bytes as u64) + varint_bytes(self.line) + self.local_bytes + link
    }

    /// Gives the cell, and appends any overflow pages to `pages`, whose first is at `first_position`.
    pub fn write(&self, pages: &mut Vec<u8>, first_position: u32) -> Vec<u8> {
        let header_bytes = self.payload_bytes - self.json.len();
        let (local, rest) = self.json.as_bytes().split_at(self.local_bytes - header_bytes);
        let mut cell = Vec::with_capacity(self.leaf_bytes());
        // The line is the row id, so its own column is stored as NULL.
        for value in [self.payload_bytes as u64, self.line, header_bytes as u64, 0, text_type(self.json)] {
            push_varint(&mut cell, value);
        }
        cell.extend_from_slice(local);
        let first = first_position + (pages.len() / PAGE_BYTES) as u32;
        let end = first + self.overflow_pages();
        if first < end {
            cell.extend(page_number(first).to_be_bytes());
        }
        for (next, piece) in (first + 1..).zip(rest.chunks(OVERFLOW_ROOM_BYTES)) {
            pages.extend(if next < end { page_number(next) } else { 0 }.to_be_bytes());
            pages.extend_from_slice(piece);
            pages.resize(pages.len().next_multiple_of(PAGE_BYTES), 0);
        }
        cell
    }
}

/// Fills a zeroed page. It is an interior page if it has a last child, and otherwise a leaf.
pub fn write_page(page: &mut [u8], header_at: usize, cells: &[Vec<u8>], last_child: Option<u32>) {
    let mut header = vec![if last_child.is_some() { 5 } else { 13 }, 0, 0, 0, 0, 0, 0, 0];
    header.extend(last_child.into_iter().flat_map(|child| page_number(child).to_be_bytes()));
    let mut content_at = PAGE_BYTES;
    for cell in cells {
        content_at -= cell.len();
        page[content_at..][..cell.len()].copy_from_slice(cell);
        header.extend((content_at as u16).to_be_bytes());
    }
    header[3..5].copy_from_slice(&(cells.len() as u16).to_be_bytes());
    header[5..7].copy_from_slice(&(content_at as u16).to_be_bytes());
    page[header_at..][..header.len()].copy_from_slice(&header);
}

/// Points to a child none of whose lines is above `last_line`.
pub fn interior_cell(child: u32, last_line: u64) -> Vec<u8> {
    let mut cell = page_number(child).to_be_bytes().to_vec();
    push_varint(&mut cell, last_line);
    cell
}

/// Fills page 1.
pub fn write_schema(page: &mut [u8], root: u32, pages: u32) {
    let root = page_number(root);
    page[..16].copy_from_slice(SQLITE_MAGIC);
    page[16..18].copy_from_slice(&(PAGE_BYTES as u16).to_be_bytes());
    page[18..24].copy_from_slice(&[1, 1, 0, 64, 32, 32]);
    // The change counter, the page count, the schema's cookie and format, UTF-8, and the counter again.
    for (at, value) in [(24, 1), (28, pages), (40, 1), (44, 4), (56, 1), (92, 1)] {
        page[at..at + 4].copy_from_slice(&value.to_be_bytes());
    }
    let mut types = Vec::new();
    for serial_type in [text_type("table"), text_type("log"), text_type("log"), 4, text_type(TABLE)] {
        push_varint(&mut types, serial_type);
    }
    let payload =
        [&[types.len() as u8 + 1], &types[..], b"table", b"log", b"log", &root.to_be_bytes(), TABLE.as_bytes()];
    let payload = payload.concat();
    let mut cell = Vec::new();
    push_varint(&mut cell, payload.len() as u64);
    push_varint(&mut cell, 1);
    cell.extend(payload);
    write_page(page, FILE_HEADER_BYTES, &[cell], None);
}
