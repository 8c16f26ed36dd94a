//! Reading one committed state of a live store, and sending the bench the pages that it lacks.

mod access;
mod guarded_files;
mod live;
mod log;
mod packer;
mod sender;
mod spool;
mod sqlite_file;
#[cfg(test)]
mod tests;
mod wal;

pub use access::{check_access, open_log};
pub use guarded_files::install as guard_sqlite;
pub use live::{is_log, open_read_only};
pub use sender::send;

/// The bytes of one state of a store.
trait Source: Send {
    fn bytes(&self) -> u64;

    /// Fills the buffer. Both ends of the range are on a segment's edge or at the end of the file.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> anyhow::Result<()>;

    /// Fails if what has been read may not all belong to one state.
    fn confirm(&self) -> anyhow::Result<()> {
        Ok(())
    }

    /// Whether the store's WAL cannot be reset, and so grows, while this is alive.
    fn pins_wal(&self) -> bool {
        false
    }
}
