//! What travels, what is shared, and what pruning frees.

use std::fs;

use lantern_base::stop::Stop;
use lantern_jobs::stores::Format;
use rusqlite::Connection;

use super::rig::*;
use crate::vault::Vault;

#[test]
fn an_export_is_the_store_byte_for_byte_at_any_page_size() {
    let (rig, writer) = Rig::sqlite("delete", 2);
    for page_size in [4096, 512, 65536, 1024] {
        writer.execute_batch(&format!("PRAGMA page_size = {page_size}; VACUUM")).unwrap();
        let snapshot = rig.take();
        assert!(exported(&snapshot) == fs::read(&rig.store).unwrap());
        assert_eq!(snapshot.format, Format::Sqlite);
        assert_eq!(contents(&snapshot).line_counts(), None);
        assert_sound(&snapshot);
    }
    assert_eq!(fs::read_dir(rig.folder.join("spool")).unwrap().count(), 0);
}

#[test]
fn only_changed_pages_travel_and_snapshots_share_the_rest() {
    let (rig, writer) = Rig::sqlite("wal", 40);
    let first = rig.take();
    let unchanged = rig.take();
    assert_eq!(unchanged.digest, first.digest);
    assert!(unchanged.bytes_sent < 200, "{}", unchanged.bytes_sent);

    let mut kept = vec![first];
    for round in 1..=2 {
        let rows = writer.execute("UPDATE t SET n = ?1, noise = randomblob(1500) WHERE id % 100 = ?1 * 10", [round]);
        kept.push(rig.take());
        assert!(kept[round].bytes_sent < rows.unwrap() as u64 * 4096);
    }
    assert!(rig.vault_disk_bytes() < kept[0].bytes * 106 / 100);
    let restarted = Rig::at(&rig.store);
    for (snapshot, sum) in kept.iter().zip([0, 205, 615]) {
        let again = restarted.vault.get(&snapshot.digest).unwrap();
        exported(&again);
        assert_eq!(query::<i64>(&again, "SELECT sum(n) FROM t"), sum);
    }
}

#[test]
fn a_replaced_file_of_the_same_size_and_time_is_sent_afresh() {
    let ((rig, _), (other, _)) = (Rig::sqlite("delete", 2), Rig::sqlite("delete", 2));
    let before = rig.take();
    let modified = rig.store.metadata().unwrap().modified().unwrap();
    fs::copy(&other.store, &rig.store).unwrap();
    fs::File::open(&rig.store).unwrap().set_modified(modified).unwrap();
    let after = rig.take();
    assert_eq!(after.bytes, before.bytes);
    assert!(exported(&after) == fs::read(&other.store).unwrap());
}

#[test]
fn pruning_erases_the_pages_that_no_kept_snapshot_has() {
    let (rig, writer) = Rig::sqlite("delete", 4);
    writer.execute_batch("PRAGMA secure_delete = ON; UPDATE t SET note = 'a private remark' WHERE id = 700").unwrap();
    let old = rig.take();
    writer.execute_batch("UPDATE t SET note = '', noise = randomblob(1500) WHERE id > 500").unwrap();
    let old_digest = old.digest.clone();
    let new_digest = rig.take().digest;

    let reader = database(&old);
    drop(old);
    rig.keep_only(&[&new_digest]);
    let note: String = reader.query_row("SELECT note FROM t WHERE id = 700", [], |row| row.get(0)).unwrap();
    assert_eq!(note, "a private remark");
    assert!(rig.vault.holds(&old_digest) && rig.vault_contains("a private remark") && rig.vault_disk_bytes() > 6 * MIB);

    drop(reader);
    rig.keep_only(&[&new_digest]);
    assert!(
        !rig.vault.holds(&old_digest) && !rig.vault_contains("a private remark") && rig.vault_disk_bytes() < 5 * MIB
    );
    assert_says(&rig.vault.get(&old_digest).unwrap_err().to_string(), "no kept snapshot");
    exported(&rig.vault.get(&new_digest).unwrap());

    rig.keep_only(&[]);
    assert_eq!(rig.vault_files().len(), 0);
    assert_sound(&rig.take());
}

#[test]
fn freed_slots_are_used_again() {
    let (rig, writer) = Rig::sqlite("wal", 1);
    for _ in 0..8 {
        writer.execute_batch("UPDATE t SET noise = randomblob(1500)").unwrap();
        let snapshot = rig.take();
        rig.keep_only(&[]);
        exported(&snapshot);
    }
    assert!(rig.vault_file("pages").metadata().unwrap().len() < 3 * MIB);
}

#[test]
fn a_handle_survives_the_return_of_its_digest() {
    let rig = Rig::new("log.jsonl");
    let take = |text: &str| {
        fs::write(&rig.store, text.repeat(3000)).unwrap();
        rig.take()
    };
    let (first, _, again) = (take("[1]\n"), take("[2]\n").digest, take("[1]\n"));
    rig.keep_only(&[]);
    take("[3]\n");
    assert!(exported(&first) == exported(&again));
}

#[test]
fn a_uri_can_be_attached_and_sorted_but_not_written() {
    let (rig, _writer) = Rig::sqlite("wal", 4);
    let contents = contents(&rig.take());
    let connection = Connection::open(contents.uri()).unwrap();
    connection.execute("ATTACH ? AS again", [contents.uri()]).unwrap();
    let spill = "PRAGMA temp_store = FILE; PRAGMA cache_size = 5; PRAGMA temp.cache_size = 5;
                 CREATE TEMP TABLE sorted AS SELECT noise FROM again.t ORDER BY noise";
    connection.execute_batch(spill).unwrap();
    assert_eq!(connection.query_row("SELECT count(*) FROM sorted", [], |row| row.get(0)), Ok(2048));
    for table in ["main.t", "again.t"] {
        assert_says(&connection.execute(&format!("DELETE FROM {table}"), []).unwrap_err().to_string(), "readonly");
    }
    let uri = contents.uri();
    drop(contents);
    Connection::open(uri).unwrap_err();
}

#[test]
fn a_private_copy_is_writable_and_changes_nothing_else() {
    let (rig, _writer) = Rig::sqlite("wal", 1);
    let snapshot = rig.take();
    let path = rig.folder.join("copy.db");
    let stopped = Stop::never();
    stopped.cancel("no longer wanted");
    snapshot.private_copy(&path, &stopped).unwrap_err();
    assert!(!path.exists());
    snapshot.private_copy(&path, &Stop::never()).unwrap();
    assert_eq!(Connection::open(&path).unwrap().execute("DELETE FROM t", []), Ok(512));
    assert_eq!(query::<i64>(&snapshot, "SELECT count(*) FROM t"), 512);
}

#[test]
fn a_vault_from_a_later_version_and_a_digest_that_is_a_path_are_refused() {
    let rig = Rig::new("store.db");
    assert!(!rig.vault.holds("../version"));
    assert_says(&rig.vault.get("../version").unwrap_err().to_string(), "no kept snapshot");
    fs::write(rig.folder.join("vault/version"), "2\n").unwrap();
    assert_says(&format!("{:#}", Vault::open(rig.folder.join("vault")).err().unwrap()), "upgrade lantern");
}
