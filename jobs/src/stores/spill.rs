//! A limit on SQLite's temporary files, which a view that sorts without end would grow until the disk was full.
//!
//! SQLite has no such limit of its own, and the files have no names, so they are found through `/proc`.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use lantern_base::disk;
use rustix::fs::Access;

/// Each open connection adds this much to the limit, and a multiple of the size of its stores.
const BASE_BYTES: u64 = 512 << 20;
const TIMES_THE_STORES: u64 = 4;
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// The files cannot be told apart by connection, so the limit is on all of them together.
static LIMIT_BYTES: AtomicU64 = AtomicU64::new(0);

/// One connection's share of the limit.
pub struct Allowance {
    bytes: u64,
    looked_at: Instant,
}

impl Allowance {
    pub fn for_stores_of(store_bytes: u64) -> Self {
        let bytes = BASE_BYTES + TIMES_THE_STORES * store_bytes;
        LIMIT_BYTES.fetch_add(bytes, Ordering::Relaxed);
        Self { bytes, looked_at: Instant::now() }
    }

    /// Why the statement must stop, if it must. Cheap to call often.
    pub fn exceeded(&mut self) -> Option<String> {
        if self.looked_at.elapsed() < LOOK_EVERY {
            return None;
        }
        self.looked_at = Instant::now();
        let (folder, mut bytes) = (temporary_folder()?, 0);
        for descriptor in std::fs::read_dir("/proc/self/fd").ok()?.flatten().map(|entry| entry.path()) {
            if descriptor.read_link().is_ok_and(|file| file.parent() == Some(&folder)) {
                bytes += descriptor.metadata().ok().filter(|found| found.nlink() == 0).map_or(0, |found| found.len());
            }
        }
        if bytes > 0 && !disk::has_room(&folder, 0) {
            return Some(format!(
                "the disk of {} is too full for its temporary files; free some space",
                folder.display()
            ));
        }
        let limit = LIMIT_BYTES.load(Ordering::Relaxed);
        (bytes > limit).then(|| {
            format!(
                "it needs over {} MiB of temporary files; sort fewer rows, and check the store's views",
                limit >> 20
            )
        })
    }
}

/// The one that SQLite chooses.
fn temporary_folder() -> Option<PathBuf> {
    let named = ["SQLITE_TMPDIR", "TMPDIR"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let usable =
        |folder: &PathBuf| folder.is_dir() && rustix::fs::access(folder, Access::WRITE_OK | Access::EXEC_OK).is_ok();
    named.chain(["/var/tmp", "/usr/tmp", "/tmp", "."].map(PathBuf::from)).find(usable)?.canonicalize().ok()
}

impl Drop for Allowance {
    fn drop(&mut self) {
        LIMIT_BYTES.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
