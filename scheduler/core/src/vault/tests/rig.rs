//! A vault, a simulated store and a link between them.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use jiff::tz::TimeZone;
use lantern_agent::snapshot::Declared;
use lantern_base::stop::Stop;
use lantern_jobs::stores::{self, Contents, Database, Format, Store};
use lantern_proto::v1::{SnapshotDown, SnapshotUp};
use lantern_proto::wire::{Broken, Wire};
use rusqlite::Connection;
use rusqlite::types::FromSql;

use crate::vault::{Snapshot, Vault};

pub const MIB: u64 = 1 << 20;

/// Sees each message before it is sent, and may change it or break the link.
pub type Tap<'a, T> = &'a mut (dyn FnMut(&mut T) -> anyhow::Result<()> + Send);

pub struct End<'a, Out, In> {
    out: SyncSender<Out>,
    incoming: Receiver<In>,
    tap: Option<Tap<'a, Out>>,
}

impl<Out: prost::Message, In> Wire<Out, In> for End<'_, Out, In> {
    fn send(&mut self, mut message: Out) -> anyhow::Result<()> {
        self.tap.as_mut().map_or(Ok(()), |tap| tap(&mut message))?;
        assert!(message.encoded_len() as u64 <= 4 * MIB);
        Ok(self.out.send(message).map_err(|_| cut())?)
    }

    fn receive(&mut self) -> anyhow::Result<In> {
        Ok(self.incoming.recv().map_err(|_| cut())?)
    }
}

pub fn cut() -> Broken {
    Broken("the link was cut".into())
}

pub struct Rig {
    pub folder: PathBuf,
    pub vault: Vault,
    pub store: PathBuf,
    pub format: Option<Format>,
    pub rotated: Option<bool>,
    _temporary: Option<tempfile::TempDir>,
}

impl Rig {
    pub fn new(store: &str) -> Self {
        let temporary = tempfile::tempdir().unwrap();
        let rig = Self::at(&temporary.path().join(store));
        Self { _temporary: Some(temporary), ..rig }
    }

    /// As after a restart.
    pub fn at(store: &Path) -> Self {
        let folder = store.parent().unwrap().to_owned();
        Self {
            vault: Vault::open(folder.join("vault")).unwrap(),
            store: store.to_owned(),
            format: None,
            rotated: None,
            folder,
            _temporary: None,
        }
    }

    /// A store with two rows of random bytes to a page, and a connection to it.
    pub fn sqlite(journal_mode: &str, mib: u64) -> (Self, Connection) {
        let rig = Self::new("store.db");
        let writer = Connection::open(&rig.store).unwrap();
        let fill = format!(
            "PRAGMA synchronous = OFF;
             CREATE TABLE t(id INTEGER PRIMARY KEY, n INTEGER, note TEXT, noise BLOB);
             WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < {mib} * 512)
             INSERT INTO t SELECT id, 0, printf('%.300c', 'x'), randomblob(1500) FROM ids;
             PRAGMA journal_mode = {journal_mode}"
        );
        writer.execute_batch(&fill).unwrap();
        (rig, writer)
    }

    /// Writes a file beside the store, making its folders.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.folder.join(from), self.folder.join(to)).unwrap();
    }

    /// What the agent and the bench each make of one transfer.
    pub fn exchange(&self, tap: Tap<'_, SnapshotUp>, stop: &Stop) -> (anyhow::Result<()>, anyhow::Result<Snapshot>) {
        let ((up, ups), (down, downs)) = (sync_channel(1), sync_channel(1));
        std::thread::scope(|scope| {
            let agent = scope.spawn(move || {
                let mut end = End { out: up, incoming: downs, tap: Some(tap) };
                let store = Declared { path: self.store.clone(), format: self.format, rotated: self.rotated };
                lantern_agent::snapshot::send(&store, &self.folder.join("spool"), &mut end, stop)
            });
            let received = self.receive(&mut End { out: down, incoming: ups, tap: None });
            (agent.join().unwrap(), received)
        })
    }

    pub fn receive(&self, wire: &mut dyn Wire<SnapshotDown, SnapshotUp>) -> anyhow::Result<Snapshot> {
        let mut last = (0, 0);
        let store = "firefly/cards".parse().unwrap();
        let snapshot = self.vault.receive(&store, wire, &Stop::never(), &mut |done, total| last = (done, total))?;
        assert_eq!(last, (snapshot.bytes, snapshot.bytes));
        Ok(snapshot)
    }

    pub fn take_tapped(&self, tap: Tap<'_, SnapshotUp>) -> Snapshot {
        match self.exchange(tap, &Stop::never()) {
            (Ok(()), Ok(snapshot)) => snapshot,
            failed => panic!("{failed:?}"),
        }
    }

    pub fn take(&self) -> Snapshot {
        self.take_tapped(&mut |_| Ok(()))
    }

    pub fn agent_error(&self) -> String {
        let (sent, received) = self.exchange(&mut |_| Ok(()), &Stop::never());
        received.unwrap_err();
        format!("{:#}", sent.unwrap_err())
    }

    pub fn keep_only(&self, digests: &[&str]) {
        self.vault.retain(&digests.iter().map(|digest| digest.to_string()).collect::<HashSet<_>>()).unwrap();
    }

    pub fn vault_files(&self) -> Vec<PathBuf> {
        let list = |folder| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
        list(self.folder.join("vault")).flat_map(list).collect()
    }

    pub fn vault_file(&self, ending: &str) -> PathBuf {
        self.vault_files().into_iter().find(|path| path.to_string_lossy().ends_with(ending)).unwrap()
    }

    pub fn vault_disk_bytes(&self) -> u64 {
        self.vault_files().iter().map(|path| path.metadata().unwrap().blocks() * 512).sum()
    }

    pub fn vault_contains(&self, text: &str) -> bool {
        let pattern = regex::bytes::Regex::new(text).unwrap();
        self.vault_files().iter().any(|path| pattern.is_match(&fs::read(path).unwrap()))
    }
}

/// Lines that do not compress to nothing.
pub fn events(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|n| format!("{{\"n\":{n},\"id\":\"{}\"}}\n", blake3::hash(&n.to_le_bytes()))).collect()
}

/// By the real program.
pub fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut plain = tempfile::NamedTempFile::new().unwrap();
    plain.write_all(content.as_ref()).unwrap();
    let packed = std::process::Command::new("gzip").arg("-c1").arg(plain.path()).output().unwrap();
    assert!(packed.status.success());
    packed.stdout
}

/// Of its files, in the order of their rows.
pub fn names(snapshot: &Snapshot) -> String {
    contents(snapshot).files().unwrap().into_iter().map(|file| file.name).collect::<Vec<_>>().join(" ")
}

/// The exported file, checked against the digest.
pub fn exported(snapshot: &Snapshot) -> Vec<u8> {
    let mut bytes = Vec::new();
    snapshot.export(&mut bytes).unwrap();
    assert_eq!((blake3::hash(&bytes).to_string(), bytes.len() as u64), (snapshot.digest.clone(), snapshot.bytes));
    bytes
}

pub fn contents(snapshot: &Snapshot) -> Arc<dyn Contents> {
    snapshot.contents(&Stop::never()).unwrap()
}

/// As a job gets it.
pub fn database(snapshot: &Snapshot) -> Database {
    let store = Store { target: "firefly/cards".parse().unwrap(), contents: contents(snapshot), zone: TimeZone::UTC };
    stores::open(&[store], &Stop::never()).unwrap()
}

pub fn query<T: FromSql>(snapshot: &Snapshot, sql: &str) -> T {
    database(snapshot).query_row(sql, [], |row| row.get(0)).unwrap()
}

pub fn assert_sound(snapshot: &Snapshot) {
    assert_eq!(query::<String>(snapshot, "PRAGMA integrity_check"), "ok");
}

pub fn flip_byte(path: &Path, offset: u64) {
    let file = fs::File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[!byte[0]], offset).unwrap();
}

pub fn shorten(path: &Path, bytes: u64) {
    fs::File::options().write(true).open(path).unwrap().set_len(bytes).unwrap();
}

#[track_caller]
pub fn assert_says(message: &str, words: &str) {
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}
