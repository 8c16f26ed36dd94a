//! SQLite's temporary files, which a view that sorts without end would grow until the disk was full. Each counts
//! against the budget of the job whose SQL made it.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use lantern_base::disk;
use rustix::fs::Access;

use crate::sql::budget;

/// How much a file may grow between two looks at the disk.
const LOOK_EVERY_BYTES: u64 = 1 << 20;

/// It has no name, so nothing is left of it after a crash.
pub struct SpillFile {
    file: File,
    folder: PathBuf,
    bytes: u64,
    next_look_bytes: u64,
}

impl SpillFile {
    pub fn create() -> io::Result<Self> {
        let folder = temporary_folder().ok_or(ErrorKind::NotFound)?;
        Ok(Self { file: tempfile::tempfile_in(&folder)?, folder, bytes: 0, next_look_bytes: 0 })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset)
    }

    /// Fails with `StorageFull` at a limit.
    pub fn write_at(&mut self, data: &[u8], offset: u64) -> io::Result<()> {
        self.grow_to(offset + data.len() as u64)?;
        match self.file.write_all_at(data, offset) {
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => Err(self.full()),
            other => other,
        }
    }

    pub fn resize(&mut self, bytes: u64) -> io::Result<()> {
        self.grow_to(bytes)?;
        self.file.set_len(bytes)?;
        budget::return_spill(self.bytes - bytes);
        self.bytes = bytes;
        Ok(())
    }

    fn grow_to(&mut self, bytes: u64) -> io::Result<()> {
        if bytes <= self.bytes {
            return Ok(());
        }
        if bytes > self.next_look_bytes {
            if !disk::has_room(&self.folder, 0) {
                return Err(self.full());
            }
            self.next_look_bytes = bytes + LOOK_EVERY_BYTES;
        }
        if !budget::take_spill(bytes - self.bytes) {
            return Err(ErrorKind::StorageFull.into());
        }
        self.bytes = bytes;
        Ok(())
    }

    fn full(&self) -> io::Error {
        let folder = self.folder.display();
        budget::blame(format!("the disk of {folder} is too full for its temporary files; free some space"));
        ErrorKind::StorageFull.into()
    }
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        budget::return_spill(self.bytes);
    }
}

/// The one that SQLite would choose.
fn temporary_folder() -> Option<PathBuf> {
    let named = ["SQLITE_TMPDIR", "TMPDIR"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let usable =
        |folder: &PathBuf| folder.is_dir() && rustix::fs::access(folder, Access::WRITE_OK | Access::EXEC_OK).is_ok();
    named.chain(["/var/tmp", "/usr/tmp", "/tmp", "."].map(PathBuf::from)).find(usable)
}
