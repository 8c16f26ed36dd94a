//! A local copy of a store, so that no lock that blocks its writers is held for the network.
//! The copy has no name, so not even a crash leaves it behind.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use lantern_base::durable;
use lantern_base::stop::Stop;
use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};

use super::Source;
use super::sqlite_file::SqliteFile;

/// Small enough that the two pieces being compared stay in the processor's cache.
const PIECE_BYTES: usize = 128 << 10;
const BACKUP_STEP_PAGES: i32 = 1024;

pub struct Spool {
    file: File,
    bytes: u64,
    folder: PathBuf,
}

fn no_room(folder: &Path) -> String {
    format!("cannot spool it in {}, which needs room for a whole copy", folder.display())
}

impl Spool {
    pub fn new(folder: &Path) -> anyhow::Result<Self> {
        durable::private_folder(folder)?;
        let file = tempfile::tempfile_in(folder).with_context(|| no_room(folder))?;
        Ok(Self { file, bytes: 0, folder: folder.to_owned() })
    }

    /// Makes this equal to the first `bytes` of the connection's file, writing only what differs.
    /// Says whether the file was that long.
    pub fn match_file(&mut self, connection: &Connection, bytes: u64, stop: &Stop) -> anyhow::Result<bool> {
        let store = SqliteFile::database(connection)?;
        let mut theirs = vec![0; PIECE_BYTES];
        let mut ours = vec![0; PIECE_BYTES];
        let mut whole = true;
        for offset in (0..bytes).step_by(PIECE_BYTES) {
            stop.check()?;
            let length = (bytes - offset).min(PIECE_BYTES as u64) as usize;
            let theirs = &mut theirs[..length];
            let ours = &mut ours[..length];
            whole &= store.read_at(theirs, offset)?;
            if offset + length as u64 <= self.bytes {
                self.read_at(ours, offset)?;
                if ours == theirs {
                    continue;
                }
            }
            self.file.write_all_at(theirs, offset).with_context(|| no_room(&self.folder))?;
        }
        self.bytes = bytes;
        Ok(whole)
    }

    /// The slower way, through SQLite's backup, for a WAL whose index cannot be read. The
    /// connection must be in a read transaction, or a busy writer would keep restarting it.
    pub fn back_up(connection: &Connection, folder: &Path, stop: &Stop) -> anyhow::Result<Self> {
        durable::private_folder(folder)?;
        let named = tempfile::Builder::new().prefix(durable::TEMPORARY_PREFIX).tempfile_in(folder);
        let named = named.with_context(|| no_room(folder))?;
        let mut copy = Connection::open(named.path())?;
        copy.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
        let file = named.into_file();
        let backup = Backup::new(connection, &mut copy)?;
        loop {
            stop.check()?;
            match backup.step(BACKUP_STEP_PAGES).map_err(lantern_jobs::sql::explain).with_context(|| no_room(folder))? {
                StepResult::Done => break,
                StepResult::More => {}
                _ => bail!("another program has it locked; try again when that has finished"),
            }
        }
        Ok(Self { bytes: file.metadata()?.len(), file, folder: folder.to_owned() })
    }
}

impl Source for Spool {
    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> anyhow::Result<()> {
        self.file.read_exact_at(buffer, offset).context("cannot read its spooled copy")
    }
}
