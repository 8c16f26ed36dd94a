//! Raw reads through the descriptors that a connection already has.
//!
//! Closing any other descriptor of a store or its `-shm` would drop every POSIX lock that this
//! process holds on it, a running write-back's included. So the agent never opens one itself.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{Ordering, fence};

use anyhow::{Context, bail, ensure};
use rusqlite::{Connection, ffi};

/// SQLite's largest page, and so the largest read that its VFS is made for.
const READ_BYTES: usize = 65536;
const INDEX_REGION_BYTES: c_int = 32768;
/// The two copies of the WAL index's header, and the count of checkpointed frames.
pub const INDEX_WORDS: usize = 25;
pub(super) const TRUNCATED: &str =
    "the file is truncated: it is shorter than its header says; restore it from a backup";

/// What a read transaction sees.
pub(super) struct Shape {
    pub page_bytes: u64,
    pub pages: u64,
    pub wal: bool,
}

/// An open file of a connection. Run no SQL while one is alive: that could close the WAL.
pub struct SqliteFile<'c> {
    file: *mut ffi::sqlite3_file,
    methods: &'c ffi::sqlite3_io_methods,
    connection: PhantomData<&'c Connection>,
}

impl<'c> SqliteFile<'c> {
    pub fn database(connection: &'c Connection) -> anyhow::Result<Self> {
        Self::find(connection, ffi::SQLITE_FCNTL_FILE_POINTER)
    }

    pub fn wal(connection: &'c Connection) -> anyhow::Result<Self> {
        Self::find(connection, ffi::SQLITE_FCNTL_JOURNAL_POINTER)
    }

    fn find(connection: &'c Connection, which: c_int) -> anyhow::Result<Self> {
        let mut file: *mut ffi::sqlite3_file = ptr::null_mut();
        // SAFETY: both operations store one pointer, to a file that the connection owns. Its
        // methods are static, or null if it is not open.
        let methods = unsafe {
            ffi::sqlite3_file_control(connection.handle(), c"main".as_ptr(), which, (&raw mut file).cast());
            file.as_ref().and_then(|file| file.pMethods.as_ref())
        };
        Ok(Self { file, methods: methods.context("SQLite does not have the file open")?, connection: PhantomData })
    }

    pub fn bytes(&self) -> anyhow::Result<u64> {
        let size = self.methods.xFileSize.context("SQLite cannot measure the file")?;
        let mut bytes = 0;
        // SAFETY: the file is open, and no other thread can be using its connection.
        ensure!(unsafe { size(self.file, &mut bytes) } == ffi::SQLITE_OK, std::io::Error::last_os_error());
        Ok(bytes.try_into()?)
    }

    /// Fills the buffer, with zeros past the end of the file. Says whether the file had it all.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> anyhow::Result<bool> {
        let read = self.methods.xRead.context("SQLite cannot read the file")?;
        let mut whole = true;
        for (piece, at) in buffer.chunks_mut(READ_BYTES).zip((offset..).step_by(READ_BYTES)) {
            // SAFETY: as in `bytes`, and the length is that of the piece.
            match unsafe { read(self.file, piece.as_mut_ptr().cast(), piece.len() as c_int, at as i64) } {
                ffi::SQLITE_OK => {}
                ffi::SQLITE_IOERR_SHORT_READ => whole = false,
                _ => bail!("cannot read at byte {at}: {}", std::io::Error::last_os_error()),
            }
        }
        Ok(whole)
    }

    /// The start of the shared WAL index, read in order. `None` if SQLite cannot use it fully.
    /// The connection must be reading in WAL mode, or this would create the `-shm` file.
    pub fn wal_index(&self) -> Option<[u32; INDEX_WORDS]> {
        if self.methods.iVersion < 2 {
            return None;
        }
        let map = self.methods.xShmMap?;
        let mut region: *mut c_void = ptr::null_mut();
        // SAFETY: as in `bytes`. This asks for the region that SQLite has mapped already.
        let code = unsafe { map(self.file, 0, INDEX_REGION_BYTES, 0, &mut region) };
        (code == ffi::SQLITE_OK && !region.is_null()).then(|| {
            std::array::from_fn(|word| {
                fence(Ordering::SeqCst);
                // SAFETY: the region is aligned, larger than this, and mapped until the WAL closes.
                unsafe { region.cast::<u32>().add(word).read_volatile() }
            })
        })
    }
}
