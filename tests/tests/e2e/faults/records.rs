//! A ledger or a journal that is truncated, emptied, overwritten or deleted.

use lantern_tests::{AGENT, Machine};

use super::{assert_ended, begin, started_lab, started_once, wait_warning};

/// What each kind of damage leaves of a file.
fn damaged(whole: &[u8]) -> [(&'static str, Option<Vec<u8>>); 6] {
    let mut scribbled = whole.to_vec();
    scribbled[4096..].fill(0x5a);
    [
        ("truncated", Some(whole[..whole.len() / 2].to_vec())),
        ("cut to its header", Some(whole[..100].to_vec())),
        ("emptied", Some(Vec::new())),
        ("overwritten", Some(b"not a database\n".repeat(999))),
        ("overwritten after its first page", Some(scribbled)),
        ("deleted", None),
    ]
}

/// Leaves the file whole again.
fn refuses_each_damage(machine: &Machine, file: &str) {
    machine.kill();
    // Closing it moves the write-ahead log into the file, which then holds everything.
    rusqlite::Connection::open(machine.path(file)).unwrap().execute_batch("PRAGMA wal_checkpoint").unwrap();
    let whole = std::fs::read(machine.path(file)).unwrap();
    for (how, left) in damaged(&whole) {
        match &left {
            Some(bytes) => drop(machine.write(file, bytes)),
            None => machine.remove(file),
        }
        machine.cli(&["serve"]).exits(1).says(file).says("damaged").says("restore");
        assert!(std::fs::read(machine.path(file)).ok() == left, "a file that was {how} was changed");
    }
    machine.write(file, whole);
}

#[test]
fn a_damaged_ledger_is_reported_and_left_as_it_is() {
    let lab = started_lab();
    let run = lab.run("note");
    refuses_each_damage(&lab.bench, "ledger.db");
    lab.start_bench();
    assert_eq!(lab.runs("note")[0]["id"], run["id"]);

    lab.bench.remove("ledger.db");
    wait_warning(&lab, "the ledger is missing");
    lab.cli(&["verify"]).exits(1).says("ledger.db");
    lab.cli(&["init"]).exits(2);
    assert!(!lab.bench.has("ledger.db"));
}

#[test]
fn a_damaged_journal_is_reported_and_left_as_it_is() {
    let lab = started_lab();
    lab.run("note");
    refuses_each_damage(&lab.agent, "journal.db");
    lab.wait_online(AGENT, false);
    lab.start_agent();
    assert_eq!(lab.run("note")["state"], "succeeded");
}

#[test]
fn an_agent_that_joins_again_without_its_journal_does_not_repeat_a_run() {
    let lab = started_lab();
    let held = begin(&lab, "held");
    lab.agent.kill();
    lab.agent.remove("journal.db");
    lab.wait_online(AGENT, false);
    lab.enrol(&lab.agent, AGENT, &[]);
    lab.start_agent();
    assert_ended(&lab.wait_ended(&held), "lost", "journal has been replaced");
    assert_eq!(started_once(&lab.agent).len(), 1);
}
