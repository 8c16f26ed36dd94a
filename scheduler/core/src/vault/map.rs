//! A snapshot on disk: a header, then the slot and the sum of each of its pages.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use lantern_jobs::stores::Format;
use lantern_proto::pages::{PAGE_BYTES, SEGMENT_PAGES, first_page, segment_count};

use super::pool::{Entry, Pool};

const MAGIC: &[u8; 8] = b"LNTMAP01";
const SEAL_BYTES: usize = blake3::OUT_LEN;
const FIELDS_BYTES: usize = 64;
const HEADER_BYTES: u64 = (SEAL_BYTES + FIELDS_BYTES) as u64;
const ENTRY_BYTES: usize = 12;

#[derive(Debug, Clone, Copy)]
pub struct Header {
    pub format: Format,
    pub bytes: u64,
    /// Rises with each snapshot of a store, so that no clock decides which is the latest.
    pub sequence: u64,
    pub digest: blake3::Hash,
}

impl Header {
    pub fn pages(&self) -> u32 {
        self.bytes.div_ceil(PAGE_BYTES as u64) as u32
    }

    fn encode(&self) -> Vec<u8> {
        let numbers = [self.format.number() as u64, self.bytes, self.sequence].map(u64::to_le_bytes);
        [MAGIC, numbers.as_flattened(), self.digest.as_bytes()].concat()
    }

    fn decode(fields: &[u8; FIELDS_BYTES]) -> Option<Self> {
        let [MAGIC, format, bytes, sequence, ..] = &fields.as_chunks::<8>().0.iter().collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            format: Format::with_number(u64::from_le_bytes(**format).try_into().ok()?)?,
            bytes: u64::from_le_bytes(**bytes),
            sequence: u64::from_le_bytes(**sequence),
            digest: blake3::Hash::from_bytes(*fields.last_chunk()?),
        })
    }
}

/// A map's file, finished or not. Entries stay on disk, so memory does not grow with the store.
pub struct MapFile(pub File);

fn entry_offset(page: u32) -> u64 {
    HEADER_BYTES + u64::from(page) * ENTRY_BYTES as u64
}

impl MapFile {
    pub fn pages(&self) -> io::Result<u32> {
        let pages = self.0.metadata()?.len().saturating_sub(HEADER_BYTES) / ENTRY_BYTES as u64;
        Ok(pages.try_into().unwrap_or(u32::MAX))
    }

    /// The entries of a segment, in a file that has `pages` of them in all.
    pub fn entries(&self, segment: u32, pages: u32) -> io::Result<Vec<Entry>> {
        let count = (pages.saturating_sub(first_page(segment)) as usize).min(SEGMENT_PAGES);
        let mut bytes = vec![[0; ENTRY_BYTES]; count];
        self.0.read_exact_at(bytes.as_flattened_mut(), entry_offset(first_page(segment)))?;
        let decode = |[sum @ .., a, b, c, d]: [u8; ENTRY_BYTES]| Entry {
            sum: u64::from_le_bytes(sum),
            slot: u32::from_le_bytes([a, b, c, d]),
        };
        Ok(bytes.into_iter().map(decode).collect())
    }

    pub fn each_slot(&self, mut visit: impl FnMut(u32)) -> io::Result<()> {
        let pages = self.pages()?;
        for segment in 0..segment_count(u64::from(pages) * PAGE_BYTES as u64) {
            match self.entries(segment, pages) {
                // A draft can be cut short while it is being read.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
                entries => entries?.iter().for_each(|entry| visit(entry.slot)),
            }
        }
        Ok(())
    }

    pub fn write_entries(&self, segment: u32, entries: &[Entry]) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(entries.len() * ENTRY_BYTES);
        for entry in entries {
            bytes.extend_from_slice(&entry.sum.to_le_bytes());
            bytes.extend_from_slice(&entry.slot.to_le_bytes());
        }
        self.0.write_all_at(&bytes, entry_offset(first_page(segment)))
    }

    /// Finishes the file, and syncs it.
    pub fn seal(&self, header: &Header) -> io::Result<()> {
        self.0.set_len(entry_offset(header.pages()))?;
        self.0.write_all_at(&header.encode(), SEAL_BYTES as u64)?;
        self.0.write_all_at(self.hash()?.as_bytes(), 0)?;
        self.0.sync_data()
    }

    /// The header as it stands, unchecked.
    pub fn header(&self) -> io::Result<Option<Header>> {
        let mut fields = [0; FIELDS_BYTES];
        match self.0.read_exact_at(&mut fields, SEAL_BYTES as u64) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            read => read.map(|()| Header::decode(&fields)),
        }
    }

    /// The header, unless any byte of the file is damaged.
    pub fn checked_header(&self) -> io::Result<Option<Header>> {
        let Some(header) = self.header()? else { return Ok(None) };
        let mut seal = [0; SEAL_BYTES];
        self.0.read_exact_at(&mut seal, 0)?;
        Ok((self.hash()? == seal).then_some(header))
    }

    /// Moves the file's cursor, which nothing else uses.
    fn hash(&self) -> io::Result<blake3::Hash> {
        let mut file = &self.0;
        io::Seek::seek(&mut file, io::SeekFrom::Start(SEAL_BYTES as u64))?;
        Ok(blake3::Hasher::new().update_reader(file.by_ref())?.finalize())
    }
}

/// A finished map whose file was whole when it was opened.
pub struct Map {
    pub header: Header,
    pub file: MapFile,
    pub pool: Pool,
}

impl Map {
    /// `None` if the file is damaged.
    pub fn open(folder: &Path, path: &Path) -> io::Result<Option<Self>> {
        let file = MapFile(File::open(path)?);
        let Some(header) = file.checked_header()? else { return Ok(None) };
        Ok(Some(Self { header, file, pool: Pool::open(folder)? }))
    }

    pub fn entries(&self, segment: u32) -> io::Result<Vec<Entry>> {
        self.file.entries(segment, self.header.pages())
    }
}
