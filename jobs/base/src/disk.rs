//! How much room a disk has left.

use std::path::Path;

/// Whatever else lantern stores leaves this much of a disk, or a fiftieth if that is less, so that a
/// database can still record why it failed.
const RESERVE_BYTES: u64 = 256 << 20;
/// With less than this free, SQLite may be unable to make the files that it keeps beside a database.
const WORKING_BYTES: u64 = 256 << 10;

/// Whether the disk of `path` can take this much more and keep its reserve.
pub fn has_room(path: &Path, bytes: u64) -> bool {
    space(path).is_none_or(|(free, total)| free >= bytes + reserve_bytes(total))
}

/// Whether the disk of `path` is down to twice its reserve, which leaves time to act on a warning.
pub fn is_nearly_full(path: &Path) -> bool {
    space(path).is_some_and(|(free, total)| free < 2 * reserve_bytes(total).max(WORKING_BYTES))
}

/// Whether a database on the disk of `path` can no longer count on being written.
pub fn is_full(path: &Path) -> bool {
    space(path).is_some_and(|(free, _)| free < WORKING_BYTES)
}

fn reserve_bytes(total_bytes: u64) -> u64 {
    RESERVE_BYTES.min(total_bytes / 50)
}

/// Free and total bytes. Some file systems report no size at all.
fn space(path: &Path) -> Option<(u64, u64)> {
    let disk = rustix::fs::statvfs(path).ok().filter(|disk| disk.f_blocks > 0)?;
    Some((disk.f_bavail.saturating_mul(disk.f_frsize), disk.f_blocks.saturating_mul(disk.f_frsize)))
}
