//! Getting hold of each file's text for as long as a snapshot takes. A large log stays open and is read in place. The
//! rest are copied, decompressed, to memory or to one nameless file, so any number of them needs few descriptors.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use flate2::read::MultiGzDecoder;
use lantern_base::{disk, durable};
use lantern_jobs::stores::files::{self, Check, LARGEST_TEXT_BYTES};
use lantern_jobs::stores::{FileRange, Image, Slice};

use super::open_file::{self, Edges, InPlace, Rewritten, Version};
use super::selection::Found;

/// A file of this size or more is large.
const PIECE_BYTES: u64 = 1 << 20;
const MEMORY_BYTES: u64 = 8 << 20;
const MOST_KEPT_OPEN: usize = 32;
const PADDING_PIECE_BYTES: u64 = 16 << 10;

/// What becomes of a large log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LargeLogs {
    ReadInPlace,
    /// It can then be emptied without spoiling the snapshot.
    Copied,
}

/// One file's content, without the NULs at its start.
pub struct Text {
    pub version: Version,
    pub image: Slice,
    pub edges: Edges,
    /// Why the rest of it could not be decompressed.
    pub damage: Option<io::Error>,
    in_place: Option<Arc<InPlace>>,
}

impl Text {
    /// Where it starts in a file that is not compressed.
    pub fn start(&self) -> u64 {
        self.edges.range.start + self.image.range.start
    }

    /// Fails if it is read in place, and has been emptied since.
    pub fn confirm(&self) -> anyhow::Result<()> {
        self.in_place.as_ref().map_or(Ok(()), |in_place| self.edges.confirm(&in_place.file))
    }
}

pub struct Texts<'a> {
    spool_folder: &'a Path,
    large_logs: LargeLogs,
    check: Check<'a>,
    /// When a rotation makes a snapshot start over, the files that it only renamed are not read again.
    taken: HashMap<Version, Arc<Text>>,
    kept_open: usize,
    memory_bytes: u64,
    spool: Option<Arc<File>>,
    spool_bytes: u64,
}

impl<'a> Texts<'a> {
    pub fn new(spool_folder: &'a Path, large_logs: LargeLogs, check: Check<'a>) -> Self {
        let taken = HashMap::new();
        Self { spool_folder, large_logs, check, taken, kept_open: 0, memory_bytes: 0, spool: None, spool_bytes: 0 }
    }

    pub fn take(&mut self, found: &Found) -> anyhow::Result<Arc<Text>> {
        (self.check)()?;
        if let Some(text) = self.taken.get(&found.version) {
            return Ok(text.clone());
        }
        let text = Arc::new(self.read(found)?);
        self.taken.insert(text.version, text.clone());
        Ok(text)
    }

    fn read(&mut self, found: &Found) -> anyhow::Result<Text> {
        let (mut file, version) = open_file::open(&found.path)?;
        let edges = Edges::of(&file, version.bytes)?;
        let bytes = edges.range.end - edges.range.start;
        ensure!(bytes <= LARGEST_TEXT_BYTES, "it is over {} GiB; rotate it", LARGEST_TEXT_BYTES >> 30);
        let is_log = found.format.syntax().is_some_and(|syntax| syntax.is_log);
        let may_stay_open = self.large_logs == LargeLogs::ReadInPlace && self.kept_open < MOST_KEPT_OPEN;
        if is_log && may_stay_open && found.compression.is_none() && bytes >= PIECE_BYTES {
            self.kept_open += 1;
            let in_place = Arc::new(InPlace { file, range: edges.range.clone() });
            let image = without_padding(in_place.clone(), self.check)?;
            return Ok(Text { version, image, edges, damage: None, in_place: Some(in_place) });
        }
        file.seek(SeekFrom::Start(edges.range.start))?;
        let mut content = (&file).take(bytes);
        let (copy, damage) = match found.compression {
            Some(_) if bytes == 0 => self.copy(&mut content)?,
            Some(".gz") => self.copy(&mut MultiGzDecoder::new(content))?,
            Some(".zst") => self.copy(&mut zstd::stream::read::Decoder::new(content)?)?,
            Some(other) => bail!("{other} files cannot be read; decompress it, or use gzip or zstd"),
            None => match self.copy(&mut content)? {
                (_, Some(error)) => return Err(error.into()),
                (copy, None) if copy.bytes() == bytes => (copy, None),
                _ => bail!(Rewritten),
            },
        };
        edges.confirm(&file)?;
        Ok(Text { version, image: without_padding(copy, self.check)?, edges, damage, in_place: None })
    }

    /// As much as can be read, and the error that ended it early.
    fn copy(&mut self, content: &mut dyn Read) -> anyhow::Result<(Arc<dyn Image>, Option<io::Error>)> {
        let mut piece = Vec::new();
        let mut damage = (&mut *content).take(PIECE_BYTES).read_to_end(&mut piece).err();
        let is_last = |piece: &[u8]| (piece.len() as u64) < PIECE_BYTES;
        if is_last(&piece) && self.memory_bytes + piece.len() as u64 <= MEMORY_BYTES {
            self.memory_bytes += piece.len() as u64;
            piece.shrink_to_fit();
            return Ok((Arc::new(piece), damage));
        }
        let start = self.spool_bytes;
        loop {
            let file = self.spool(&piece)?;
            if damage.is_some() || is_last(&piece) {
                return Ok((Arc::new(FileRange { file, range: start..self.spool_bytes }), damage));
            }
            (self.check)()?;
            piece.clear();
            damage = (&mut *content).take(PIECE_BYTES).read_to_end(&mut piece).err();
        }
    }

    /// Appends to the nameless file, and gives it.
    fn spool(&mut self, piece: &[u8]) -> anyhow::Result<Arc<File>> {
        let folder = self.spool_folder;
        let no_room = || format!("cannot spool it in {}, which needs room for the store's text", folder.display());
        let spool = match &self.spool {
            Some(spool) => spool.clone(),
            None => {
                durable::private_folder(folder)?;
                self.spool.insert(Arc::new(tempfile::tempfile_in(folder).with_context(no_room)?)).clone()
            }
        };
        self.spool_bytes += piece.len() as u64;
        ensure!(self.spool_bytes <= LARGEST_TEXT_BYTES, "the store's files hold over {} GiB", LARGEST_TEXT_BYTES >> 30);
        ensure!(disk::has_room(folder, piece.len() as u64), no_room());
        (&*spool).write_all(piece).with_context(no_room)?;
        Ok(spool)
    }
}

/// Fails if it is not text.
fn without_padding(whole: Arc<dyn Image>, check: Check<'_>) -> anyhow::Result<Slice> {
    let end = whole.bytes();
    let mut start = 0;
    while start < end {
        check()?;
        let piece = whole.read(start..end.min(start + PADDING_PIECE_BYTES))?;
        // UTF-32 starts with two.
        if start == 0 && piece.starts_with(b"\0\0\xFE\xFF") {
            break;
        }
        let nuls = piece.iter().take_while(|byte| **byte == 0).count();
        start += nuls as u64;
        if nuls < piece.len() {
            break;
        }
    }
    files::encoding_of(&*whole, start..end)?;
    Ok(Slice { whole, range: start..end })
}
