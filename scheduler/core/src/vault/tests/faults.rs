//! Cut links, crashes, damage and a full disk.

use std::fs;

use lantern_base::stop::{Halt, Stop};
use lantern_proto::v1::snapshot_up::Step;
use lantern_proto::wire::Broken;

use super::other_process::Other;
use super::rig::*;

fn cut_at(rig: &Rig, index: u32) {
    let mut tap = |message: &mut lantern_proto::v1::SnapshotUp| match &message.step {
        Some(Step::Segment(segment)) if segment.index == index => Err(cut().into()),
        _ => Ok(()),
    };
    let (sent, received) = rig.exchange(&mut tap, &Stop::never());
    assert!(sent.unwrap_err().is::<Broken>() && received.unwrap_err().is::<Broken>());
}

#[test]
fn an_interrupted_transfer_spares_the_last_snapshot_and_resumes() {
    let (rig, writer) = Rig::sqlite("wal", 8);
    let first = rig.take();
    writer.execute_batch("UPDATE t SET noise = randomblob(1500)").unwrap();
    cut_at(&rig, 6);
    cut_at(&rig, 7);
    rig.keep_only(&[&first.digest]);
    let second = rig.take();
    assert!(second.bytes_sent < first.bytes_sent / 6, "{}", second.bytes_sent);
    exported(&first);
    exported(&second);
}

#[test]
fn an_interrupted_transfer_does_not_keep_a_purged_snapshots_pages() {
    let (rig, writer) = Rig::sqlite("wal", 3);
    rig.take();
    writer.execute_batch("UPDATE t SET n = 1 WHERE id % 100 = 0").unwrap();
    cut_at(&rig, 2);
    rig.keep_only(&[]);
    assert_eq!(rig.vault_files().len(), 0);
}

#[test]
fn a_transfer_killed_part_way_leaves_no_spool_and_resumes() {
    let (rig, writer) = Rig::sqlite("delete", 8);
    let first = rig.take();
    writer.execute_batch("UPDATE t SET noise = randomblob(1500)").unwrap();
    drop(Other::start(&rig.store, "transfer", ""));
    assert_eq!(fs::read_dir(rig.folder.join("spool")).unwrap().count(), 0);

    let restarted = Rig::at(&rig.store);
    let second = restarted.take();
    assert!(second.bytes_sent < first.bytes_sent * 6 / 10, "{}", second.bytes_sent);
    assert!(exported(&second) == fs::read(&rig.store).unwrap());
    exported(&restarted.vault.get(&first.digest).unwrap());
}

#[test]
fn a_draft_full_of_rubbish_harms_nothing() {
    let (rig, writer) = Rig::sqlite("delete", 3);
    let first = rig.take();
    writer.execute_batch("UPDATE t SET n = 1 WHERE id % 100 = 0").unwrap();
    cut_at(&rig, 2);
    // Entries keep their sums, but point to another page's slot or to none.
    (0..400).for_each(|entry| flip_byte(&rig.vault_file("draft"), 96 + entry * 12 + 8 + entry % 4));
    assert!(exported(&Rig::at(&rig.store).take()) == fs::read(&rig.store).unwrap());
    exported(&first);
}

#[test]
fn a_stop_ends_the_agents_work_with_its_reason() {
    let (rig, _writer) = Rig::sqlite("wal", 3);
    let stop = Stop::never();
    let mut tap = |message: &mut lantern_proto::v1::SnapshotUp| {
        if matches!(message.step, Some(Step::Segment(_))) {
            stop.cancel("switched off");
        }
        Ok(())
    };
    let (sent, received) = rig.exchange(&mut tap, &stop);
    assert_eq!(sent.unwrap_err().downcast::<Halt>().unwrap(), Halt::Cancelled("switched off".into()));
    received.unwrap_err();
}

#[test]
fn a_damaged_page_is_never_read_and_the_next_snapshot_mends_it() {
    let (rig, writer) = Rig::sqlite("wal", 3);
    let old = rig.take();
    flip_byte(&rig.vault_file("pages"), 2 * MIB + 3000);
    let scan = database(&old).query_row("SELECT sum(n) FROM t", [], |_| Ok(()));
    assert_says(&scan.unwrap_err().to_string(), "malformed");
    assert_says(&old.export(&mut Vec::new()).unwrap_err().to_string(), "is damaged at byte 2097152");

    writer.execute_batch("UPDATE t SET n = 1 WHERE id = 1").unwrap();
    let new = rig.take();
    assert!(new.bytes_sent < 3 * 4096);
    exported(&new);
    exported(&old);
}

#[test]
fn a_cut_or_missing_file_on_the_bench_is_fetched_again() {
    let harms: [fn(&Rig); 6] = [
        |rig| shorten(&rig.vault_file("pages"), MIB + 5),
        |rig| fs::remove_file(rig.vault_file("pages")).unwrap(),
        |rig| flip_byte(&rig.vault_file(".map"), 500),
        |rig| shorten(&rig.vault_file(".map"), 10),
        |rig| fs::remove_file(rig.vault_file(".map")).unwrap(),
        |rig| fs::remove_dir_all(rig.folder.join("vault")).unwrap(),
    ];
    let (rig, _writer) = Rig::sqlite("wal", 2);
    let digest = rig.take().digest;
    for harm in harms {
        harm(&rig);
        rig.vault.get(&digest).and_then(|snapshot| snapshot.export(&mut Vec::new())).unwrap_err();
        assert_eq!(rig.take().digest, digest);
        exported(&rig.vault.get(&digest).unwrap());
        rig.keep_only(&[&digest]);
        assert!(rig.vault_disk_bytes() < 3 * MIB);
    }
}

#[test]
fn a_change_that_the_sums_miss_is_caught_by_the_digest_and_sent_in_full() {
    let (rig, writer) = Rig::sqlite("delete", 2);
    let first = rig.take();
    writer.execute_batch("UPDATE t SET n = 1 WHERE id = 900").unwrap();
    let mut passes = 0;
    let second = rig.take_tapped(&mut |message| {
        match &mut message.step {
            Some(Step::Offer(_)) => passes += 1,
            Some(Step::Segment(segment)) if passes == 1 => {
                *segment = lantern_proto::v1::snapshot_up::Segment { index: segment.index, ..Default::default() }
            }
            _ => {}
        }
        Ok(())
    });
    assert!(passes == 2 && second.bytes_sent > first.bytes_sent * 9 / 10);
    assert!(exported(&second) == fs::read(&rig.store).unwrap());
}

#[test]
fn a_full_disk_fails_with_that_cause_and_gives_the_space_back() {
    let (rig, writer) = Rig::sqlite("wal", 2);
    let first = rig.take();
    let before = rig.vault_disk_bytes();
    writer.execute_batch("UPDATE t SET noise = randomblob(1500)").unwrap();
    std::os::unix::fs::symlink("/dev/full", rig.vault_file("pages").with_file_name("draft")).unwrap();
    let message = format!("{:#}", rig.exchange(&mut |_| Ok(()), &Stop::never()).1.unwrap_err());
    assert_says(&message, "the bench's disk is too full");
    assert_says(&message, "No space left on device");
    assert!(rig.vault_disk_bytes() <= before);
    exported(&first);
    exported(&rig.take());
}
