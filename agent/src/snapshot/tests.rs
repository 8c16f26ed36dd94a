//! What the agent's end does alone. Both ends are tested together beside the vault.

use std::path::Path;
use std::time::Duration;

use lantern_base::stop::Stop;
use lantern_proto::v1::snapshot_down::Step as Down;
use lantern_proto::v1::snapshot_up::Step as Up;
use lantern_proto::v1::{SnapshotDown, SnapshotUp};
use lantern_proto::wire::Wire;
use rusqlite::Connection;

use super::spool::Spool;
use super::{Declared, Source, access, live, sender};

fn wal_store(path: &Path) -> Connection {
    let writer = Connection::open(path).unwrap();
    writer.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 1 AS n, randomblob(99999)").unwrap();
    writer
}

/// A link that stalls until the store's WAL can be reset.
struct Stalled(Connection);

impl Wire<SnapshotUp, SnapshotDown> for Stalled {
    fn send(&mut self, message: SnapshotUp) -> anyhow::Result<()> {
        if matches!(message.step, Some(Up::Offer(_))) {
            self.0.busy_timeout(Duration::from_secs(60))?;
            let blocked: bool = self.0.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
            assert!(!blocked);
        }
        Ok(())
    }

    fn receive(&mut self) -> anyhow::Result<SnapshotDown> {
        Ok(SnapshotDown { step: Some(Down::Basis(Default::default())) })
    }
}

#[test]
fn a_stalled_link_holds_up_the_wal_only_until_the_limit() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    let mut wire = Stalled(wal_store(&path));
    let sent =
        sender::send_within(&Declared::at(&path), folder.path(), &mut wire, &Stop::never(), Duration::from_millis(20));
    assert!(sent.unwrap_err().to_string().contains("took too long"));
}

#[test]
fn the_fallback_backup_copies_the_transactions_state_and_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let [path, spool, copy] = ["store.db", "spool", "copy.db"].map(|name| folder.path().join(name));
    let writer = wal_store(&path);
    let reader = access::connect(&path).unwrap();
    live::begin(&reader, Duration::ZERO, &Stop::never()).unwrap();
    writer.execute_batch("UPDATE t SET n = 2").unwrap();

    let backup = Spool::back_up(&reader, &spool, &Stop::never()).unwrap();
    assert_eq!(std::fs::read_dir(&spool).unwrap().count(), 0);
    let mut bytes = vec![0; backup.bytes() as usize];
    backup.read_at(&mut bytes, 0).unwrap();
    std::fs::write(&copy, bytes).unwrap();
    let found = "SELECT n || ' ' || integrity_check FROM t, pragma_integrity_check";
    assert_eq!(Connection::open(copy).unwrap().query_row(found, [], |row| row.get(0)), Ok("1 ok".to_owned()));
}
