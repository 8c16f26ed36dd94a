//! A run's log: bytes, capped, keeping the head and the tail.
//!
//! The file is only ever appended to, so that it can be followed and sent by offset. The tail waits
//! in memory until the program ends.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

const HEAD_BYTES: usize = 8 << 20;
const TAIL_BYTES: usize = 2 << 20;
/// Enough to find the last line, which a failure's reason quotes.
const RECENT_BYTES: usize = 1024;
/// No log that this module wrote is longer.
pub const LARGEST_BYTES: u64 = (HEAD_BYTES + TAIL_BYTES + 1024) as u64;

pub struct Log {
    path: PathBuf,
    /// Made at the first byte, since most runs are quiet. After an error, nothing more is written.
    file: io::Result<Option<File>>,
    head_bytes: usize,
    tail: VecDeque<u8>,
    dropped_bytes: u64,
    recent: Vec<u8>,
}

impl Log {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: Ok(None), head_bytes: 0, tail: VecDeque::new(), dropped_bytes: 0, recent: Vec::new() }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.recent.extend(&bytes[bytes.len().saturating_sub(RECENT_BYTES)..]);
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_BYTES));
        let (head, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head_bytes));
        self.head_bytes += head.len();
        self.append(head);
        let (lost, rest) = rest.split_at(rest.len().saturating_sub(TAIL_BYTES));
        let excess = (self.tail.len() + rest.len()).saturating_sub(TAIL_BYTES);
        self.tail.drain(..excess);
        self.tail.extend(rest);
        self.dropped_bytes += (lost.len() + excess) as u64;
    }

    /// The last line, and whether the log is whole on disk.
    pub fn finish(mut self) -> (Option<String>, io::Result<()>) {
        if self.dropped_bytes > 0 {
            self.append(format!("\n[lantern: log truncated, {} bytes left out here]\n", self.dropped_bytes).as_bytes());
        }
        let mut tail = std::mem::take(&mut self.tail);
        self.append(tail.make_contiguous());
        let recent = String::from_utf8_lossy(&self.recent);
        let last_line = recent.lines().map(str::trim).rfind(|line| !line.is_empty());
        let synced = self.file.and_then(|file| file.map_or(Ok(()), |file| file.sync_data()));
        (last_line.map(|line| lantern_base::text::excerpt(line, 200)), synced)
    }

    fn append(&mut self, bytes: &[u8]) {
        let Ok(slot) = &mut self.file else { return };
        if bytes.is_empty() {
            return;
        }
        let file = slot.take().map_or_else(|| File::options().append(true).create(true).open(&self.path), Ok);
        self.file = file.and_then(|mut file| file.write_all(bytes).map(|()| Some(file)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(written: &[u8], piece: usize) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let mut log = Log::new(folder.path().join("log"));
        written.chunks(piece).for_each(|bytes| log.write(bytes));
        log.finish().1.unwrap();
        std::fs::read(folder.path().join("log")).unwrap()
    }

    #[test]
    fn a_log_is_whole_up_to_the_cap_and_then_keeps_both_ends() {
        let written: Vec<u8> = (0..=250).collect::<Vec<u8>>().repeat(60_000);
        let fits = &written[..HEAD_BYTES + TAIL_BYTES];
        assert!(kept(fits, 70_001) == fits);
        let marker = format!("\n[lantern: log truncated, {} bytes left out here]\n", written.len() - fits.len());
        let expected = [&written[..HEAD_BYTES], marker.as_bytes(), &written[written.len() - TAIL_BYTES..]].concat();
        assert!(kept(&written, 70_001) == expected && kept(&written, usize::MAX) == expected);
    }
}
