//! What a program prints once the head of its log is full. While it runs, the latest of that is in a file beside the
//! log, which is replaced as it goes. When it ends, the tail joins the log.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::{HEAD_BYTES, TAIL_BYTES};

/// The most that the file beside the log holds.
pub const LATEST_BYTES: usize = 256 << 10;

/// The end of what was printed after the head.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Overflow {
    /// How many bytes lie between the head and these.
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl Overflow {
    /// As the program last left it.
    pub fn latest(log: &Path) -> Option<Self> {
        let stored = fs::read(latest_path(log)).ok()?;
        let (start, bytes) = stored.split_first_chunk()?;
        Some(Self { start: u64::from_le_bytes(*start), bytes: bytes.to_vec() })
    }

    /// Of a program that has ended: the log's tail, or the latest if the tail never came.
    pub fn last(log: &Path) -> io::Result<Option<Self>> {
        let mut file = File::open(log)?;
        file.seek(SeekFrom::Start(HEAD_BYTES as u64))?;
        let mut bytes = Vec::new();
        if file.read_to_end(&mut bytes)? == 0 {
            return Ok(Self::latest(log));
        }
        let marker = String::from_utf8_lossy(&bytes[..bytes.len().saturating_sub(TAIL_BYTES)]).into_owned();
        Ok(Some(match marker.split(' ').find_map(|word| word.parse().ok()) {
            Some(start) => Self { start, bytes: bytes.split_off(bytes.len() - TAIL_BYTES) },
            None => Self { start: 0, bytes },
        }))
    }

    /// A reader sees the old file or the new one. It is not synced, since it is only for those who watch.
    pub fn save(&self, log: &Path) -> io::Result<()> {
        let draft = log.with_extension("draft");
        fs::write(&draft, [&self.start.to_le_bytes()[..], &self.bytes].concat())?;
        fs::rename(draft, latest_path(log))
    }

    /// Once the log has its tail.
    pub fn discard(log: &Path) {
        // One that stays is ignored.
        let _ = fs::remove_file(latest_path(log));
    }

    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.bytes.len() as u64)
    }

    /// What is new to a reader who has got as far as `shown`, with a line for any gap.
    pub fn after(&self, shown: u64) -> Vec<u8> {
        match shown.checked_sub(self.start) {
            Some(known) => self.bytes.get(known as usize..).unwrap_or_default().to_vec(),
            None => [gap_line(self.start - shown).as_bytes(), &self.bytes].concat(),
        }
    }
}

pub(super) fn gap_line(bytes: u64) -> String {
    format!("\n[lantern: log truncated, {bytes} bytes left out here]\n")
}

fn latest_path(log: &Path) -> PathBuf {
    log.with_extension("latest")
}
