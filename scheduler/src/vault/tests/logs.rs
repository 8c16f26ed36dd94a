//! JSON Lines logs, and the table that they read as.

use std::fs;
use std::io::Write;

use lantern_agent::snapshot::log::LONGEST_LINE_BYTES;
use lantern_proto::v1::snapshot_up::Step;
use rusqlite::Connection;

use super::rig::*;
use crate::vault::{Format, LogCounts, Snapshot};

fn take(content: impl AsRef<[u8]>) -> (Rig, Snapshot) {
    let rig = Rig::new("log.jsonl");
    fs::write(&rig.store, content).unwrap();
    let snapshot = rig.take();
    assert_eq!(snapshot.format, Format::Jsonl);
    assert_sound(&snapshot);
    (rig, snapshot)
}

fn rows(connection: &Connection) -> Vec<(usize, String)> {
    let mut statement = connection.prepare("SELECT line, json FROM log").unwrap();
    statement.query_map([], |row| Ok((row.get(0)?, row.get(1)?))).unwrap().map(Result::unwrap).collect()
}

fn table(snapshot: &Snapshot) -> String {
    query(snapshot, "SELECT coalesce(group_concat(line || '=' || json, ' '), '') FROM log")
}

fn events(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|n| format!("{{\"n\":{n},\"id\":\"{}\"}}\n", blake3::hash(&n.to_le_bytes()))).collect()
}

#[test]
fn bad_lines_are_counted_and_a_half_written_last_line_is_left_out() {
    let whole = b"{\"a\":1}\nnot json\n\n\"\xFF\"\n[2]\n{} {}\n";
    let (_rig, snapshot) = take([&whole[..], b"{\"a\":"].concat());
    assert_eq!(table(&snapshot), "1={\"a\":1} 5=[2]");
    assert_eq!(snapshot.log, Some(LogCounts { lines: 5, bad_lines: 3, first_bad_lines: vec![2, 4, 6] }));
    assert_eq!(exported(&snapshot), whole);
}

#[test]
fn pythons_nan_and_infinity_read_as_null() {
    let content = "{\"a\":NaN,\"b\":\"NaN\"}\n}NaN\n[Infinity,-Infinity]";
    let (_rig, snapshot) = take(content);
    assert_eq!(table(&snapshot), "1={\"a\":null,\"b\":\"NaN\"} 3=[null,null]");
    assert_eq!(exported(&snapshot), content.as_bytes());
}

#[test]
fn a_last_line_without_a_newline_counts_only_if_it_is_surely_finished() {
    for (content, expected) in [("", ""), ("{\"a\"", ""), ("[1]\n[2]", "1=[1] 2=[2]"), ("1\n23", "1=1")] {
        assert_eq!(table(&take(content).1), expected);
    }
}

#[test]
fn a_log_with_carriage_returns_alone_is_refused_and_not_read_as_empty() {
    let rig = Rig::new("log.jsonl");
    fs::write(&rig.store, "{}\r{}\r").unwrap();
    assert_says(&rig.agent_error(), "carriage return");
}

#[test]
fn a_log_saved_on_windows_reads_like_a_clean_one() {
    let text = "\u{FEFF}[\"\u{0A00}\u{010A}\"]\r\n\r\n{}\r\n{\"half";
    let utf16 = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    for content in [text.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        let (_rig, snapshot) = take(content);
        assert_eq!(table(&snapshot), "1=[\"\u{0A00}\u{010A}\"] 3={}");
        assert_eq!(snapshot.log.unwrap().bad_lines, 0);
    }
}

#[test]
fn only_what_was_appended_travels_and_a_rotated_log_starts_afresh() {
    let (rig, first) = take(events(0..30_000));
    let appended = events(30_000..30_100);
    fs::File::options().append(true).open(&rig.store).unwrap().write_all(appended.as_bytes()).unwrap();
    let second = rig.take();
    assert!(second.bytes_sent < appended.len() as u64);
    assert_eq!(query::<i64>(&second, "SELECT json ->> 'n' FROM log WHERE line = 30100"), 30_099);

    fs::rename(&rig.store, rig.folder.join("log.jsonl.1")).unwrap();
    fs::write(&rig.store, "[0]\n").unwrap();
    assert_eq!(table(&rig.take()), "1=[0]");
    assert!(exported(&first) == events(0..30_000).as_bytes());
}

#[test]
fn a_log_rotated_in_place_during_the_read_is_read_again() {
    for replacement in [events(7..9), events(100_000..140_000)] {
        let rig = Rig::new("log.jsonl");
        fs::write(&rig.store, events(0..30_000)).unwrap();
        let mut pending = Some(&replacement);
        let snapshot = rig.take_tapped(&mut |message| {
            if let Some(text) = pending.take_if(|_| matches!(message.step, Some(Step::Segment(_)))) {
                fs::write(&rig.store, text)?;
            }
            Ok(())
        });
        assert!(exported(&snapshot) == replacement.as_bytes());
    }
}

/// Lengths around each point where a row spills, and enough leaves for two levels above them.
#[test]
fn lines_of_every_length_come_back_whole_in_the_table_and_in_a_backup_of_it() {
    let mut random = fastrand::Rng::with_seed(3);
    let lengths = (0..200).chain(16_330..16_360).chain(18_395..18_410).chain(32_715..32_735).chain([200_000, 5]);
    let lengths: Vec<usize> = lengths.chain((0..1100).map(|_| random.usize(8200..9000))).collect();
    let mut lines: Vec<String> =
        lengths.iter().map(|n| format!("\"{}\"", random.lowercase().to_string().repeat(*n))).collect();
    lines.insert(250, format!("\"{}\"", "x".repeat(LONGEST_LINE_BYTES)));
    let (rig, snapshot) = take(lines.join("\n"));
    assert_eq!(snapshot.log.as_ref().unwrap().first_bad_lines, [251]);

    let expected: Vec<_> = (1..).zip(lines).filter(|(line, _)| *line != 251).collect();
    let connection = Connection::open_in_memory().unwrap();
    connection.execute("ATTACH ? AS events", [snapshot.uri().unwrap()]).unwrap();
    assert!(rows(&connection) == expected);
    let found = "SELECT count(*) FROM log a CROSS JOIN log b ON b.line = a.line + 1";
    assert_eq!(query::<usize>(&snapshot, found), expected.len() - 2);

    rusqlite::Connection::open(snapshot.uri().unwrap())
        .unwrap()
        .backup("main", rig.folder.join("copy.db"), None::<fn(_)>)
        .unwrap();
    let copy = Connection::open(rig.folder.join("copy.db")).unwrap();
    assert!(rows(&copy) == expected);
    copy.execute_batch("DELETE FROM log WHERE line % 2; INSERT INTO log(json) VALUES ('{}')").unwrap();
    assert_eq!(copy.query_row("PRAGMA integrity_check", [], |row| row.get(0)), Ok("ok".to_owned()));
}
