//! Stores as they are found: being written, idle, crashed, locked or broken.

use std::fs;

use lantern_agent::snapshot::{check_access, open_read_only};
use lantern_proto::v1::snapshot_up::Step;
use rusqlite::Connection;

use super::other_process::Other;
use super::rig::*;

/// Keeps the sum of `n` at zero, in pages far apart, while the store grows and shrinks.
const TRANSFER: &str = "BEGIN IMMEDIATE;
    UPDATE t SET n = n + 1 WHERE id = (SELECT 1 + abs(random() % 500));
    UPDATE t SET n = n - 1 WHERE id = (SELECT 1001 + abs(random() % 500));
    INSERT INTO t(n, noise) VALUES (0, randomblob(3000));
    DELETE FROM t WHERE id > 1536 AND (SELECT max(id) FROM t) > 1600;
    COMMIT";

fn snapshots_hold_under_a_busy_writer(journal_mode: &str) {
    let (rig, writer) = Rig::sqlite("delete", 3);
    writer.execute_batch(&format!("PRAGMA auto_vacuum = FULL; VACUUM; PRAGMA journal_mode = {journal_mode}")).unwrap();
    drop(writer);
    let (mut other, _) = Other::start(&rig.store, "repeat", TRANSFER);
    let take_until_ten_differ = || {
        let mut seen = std::collections::HashSet::new();
        for _ in 0..2000 {
            let snapshot = rig.take();
            rig.keep_only(&[]);
            assert_eq!(query::<i64>(&snapshot, "SELECT sum(n) FROM t"), 0);
            assert_sound(&snapshot);
            seen.insert(snapshot.digest);
            if seen.len() == 10 {
                return;
            }
        }
        panic!("the writer made no progress");
    };
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(take_until_ten_differ))));
    other.assert_running();
}

#[test]
fn concurrent_snapshots_of_a_busy_wal_store_are_each_one_committed_state() {
    snapshots_hold_under_a_busy_writer("wal");
}

#[test]
fn concurrent_snapshots_of_a_busy_rollback_store_are_each_one_committed_state() {
    snapshots_hold_under_a_busy_writer("delete");
}

#[test]
fn commits_checkpoints_and_resets_during_the_read_do_not_reach_the_snapshot() {
    // The WAL is empty, all checkpointed, not checkpointed, and partly so.
    let starts = [
        "PRAGMA wal_checkpoint(TRUNCATE)",
        "PRAGMA wal_checkpoint",
        "",
        "PRAGMA wal_checkpoint; UPDATE t SET noise = randomblob(1500) WHERE id % 3 = 0",
    ];
    let meddling = "PRAGMA wal_checkpoint(TRUNCATE); UPDATE t SET n = n + 1; PRAGMA wal_checkpoint(RESTART);
                    DELETE FROM t WHERE id % 7 = n; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)";
    for start in starts {
        let (rig, writer) = Rig::sqlite("wal", 3);
        writer.execute_batch(&format!("UPDATE t SET n = 1; {start}")).unwrap();
        let snapshot = rig.take_tapped(&mut |message| {
            if matches!(message.step, Some(Step::Offer(_) | Step::Segment(_))) {
                assert_eq!(Other::start(&rig.store, "once", meddling).1, "done");
            }
            Ok(())
        });
        assert_eq!(query::<String>(&snapshot, "SELECT count(*) || ' ' || max(n) || ' ' || min(n) FROM t"), "1536 1 1");
        assert_sound(&snapshot);
    }
}

#[test]
fn a_rollback_store_is_not_locked_while_its_pages_travel() {
    let (rig, _) = Rig::sqlite("delete", 1);
    let snapshot = rig.take_tapped(&mut |message| {
        if matches!(message.step, Some(Step::Segment(_))) {
            assert_eq!(Other::start(&rig.store, "once", "UPDATE t SET n = 1").1, "done");
        }
        Ok(())
    });
    assert_eq!(query::<i64>(&snapshot, "SELECT sum(n) FROM t"), 0);
}

#[test]
fn a_snapshot_leaves_this_processs_write_lock_in_place() {
    for journal_mode in ["wal", "delete"] {
        let (rig, writer) = Rig::sqlite(journal_mode, 1);
        writer.execute_batch("BEGIN IMMEDIATE; UPDATE t SET n = 1 WHERE id = 1").unwrap();
        assert_eq!(query::<i64>(&rig.take(), "SELECT sum(n) FROM t"), 0);
        check_access(&rig.store).unwrap();
        drop(open_read_only(&rig.store).unwrap());
        assert_says(&Other::start(&rig.store, "once", "BEGIN IMMEDIATE").1, "locked");
        writer.execute_batch("COMMIT").unwrap();
    }
}

#[test]
fn a_crashed_writers_wal_gives_its_commits_and_no_byte_changes() {
    let (mut rig, _) = Rig::sqlite("wal", 1);
    let work = "UPDATE t SET n = 1; INSERT INTO t(n, noise) VALUES (1, randomblob(99999));
                PRAGMA cache_size = 2; BEGIN; UPDATE t SET n = 50";
    assert_eq!(Other::start(&rig.store, "once", work).1, "done");
    let files = [rig.store.clone(), rig.folder.join("store.db-wal")];
    let before = files.each_ref().map(|path| fs::read(path).unwrap());
    rig.store = rig.folder.join("a link? 100%.db");
    std::os::unix::fs::symlink("store.db", &rig.store).unwrap();

    let snapshot = rig.take();
    assert_eq!(query::<i64>(&snapshot, "SELECT sum(n) FROM t"), 513);
    assert_sound(&snapshot);
    open_read_only(&rig.store).unwrap().execute("DELETE FROM t", []).unwrap_err();
    assert!(files.map(|path| fs::read(path).unwrap()) == before);
}

#[test]
fn an_idle_wal_store_is_copied_exactly_and_stays_writable() {
    let (rig, _) = Rig::sqlite("wal", 1);
    let before = fs::read(&rig.store).unwrap();
    assert!(exported(&rig.take()) == before && fs::read(&rig.store).unwrap() == before);
    assert_eq!(Other::start(&rig.store, "once", "DELETE FROM t").1, "done");
}

#[test]
fn a_hot_journal_is_reported_and_left_alone() {
    let (rig, _) = Rig::sqlite("delete", 1);
    drop(Other::start(&rig.store, "once", "PRAGMA cache_size = 2; BEGIN; UPDATE t SET n = 50"));
    let before = fs::read(&rig.store).unwrap();
    assert_says(&rig.agent_error(), "a writer crashed");
    assert!(fs::read(&rig.store).unwrap() == before);
}

#[test]
fn a_virtual_table_without_its_module_is_no_obstacle() {
    let (rig, writer) = Rig::sqlite("delete", 1);
    let unknown = "PRAGMA writable_schema = ON;
        INSERT INTO sqlite_schema VALUES ('table', 'v', 'v', 0, 'CREATE VIRTUAL TABLE v USING absent()')";
    writer.execute_batch(unknown).unwrap();
    assert!(exported(&rig.take()) == fs::read(&rig.store).unwrap());
}

#[test]
fn what_is_not_a_whole_store_gets_one_clear_error_and_is_not_created() {
    let rig = Rig::new("store.db");
    assert_says(&rig.agent_error(), "store.db: it does not exist");
    assert!(check_access(&rig.store).is_err() && open_read_only(&rig.store).is_err() && !rig.store.exists());
    fs::write(rig.folder.join("store.db-wal"), "precious").unwrap();
    for (content, cause) in
        [("", "is empty"), ("id,name\n", "not an SQLite database"), ("SQLite format 3\0", "truncated")]
    {
        fs::write(&rig.store, content).unwrap();
        assert_says(&rig.agent_error(), cause);
    }
    assert_eq!(fs::read(rig.folder.join("store.db-wal")).unwrap(), b"precious");
    assert_says(&Rig::at(&rig.folder.join("vault")).agent_error(), "tells a format");
    assert_eq!(rig.vault_files().len(), 0);

    for (journal_mode, crashed) in [("wal", false), ("wal", true), ("delete", false)] {
        let (rig, _) = Rig::sqlite(journal_mode, 1);
        if crashed {
            drop(Other::start(&rig.store, "once", "UPDATE t SET n = 1 WHERE id = 1"));
        }
        for bytes in [rig.store.metadata().unwrap().len() - 1, MIB / 2, 200] {
            shorten(&rig.store, bytes);
            assert_says(&rig.agent_error(), "truncated");
        }
    }
}

#[test]
fn column_names_can_be_read_from_a_store() {
    let columns = |connection: &Connection, sql| lantern_jobs::sql::columns(&connection.prepare(sql).unwrap());
    let (rig, _writer) = Rig::sqlite("wal", 1);
    assert_eq!(columns(&open_read_only(&rig.store).unwrap(), "SELECT * FROM t"), ["id", "n", "note", "noise"]);
}
