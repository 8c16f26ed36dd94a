//! The record: what survives a crash, and what `verify` notices.

use lantern_tests::Lab;
use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::fixtures::*;

/// A stopped lab with a failed run on record.
fn recorded() -> Lab {
    let lab = Lab::bench_only();
    lab.job("fails", &on_bench("exit 1"));
    lab.run("fails");
    lab.cli(&["verify"]).ok();
    lab.bench.stop();
    lab
}

#[test]
fn runs_and_logs_survive_a_kill() {
    let lab = Lab::bench_only();
    lab.job("hello", &on_bench("echo hello"));
    let run = lab.run("hello");
    lab.bench.kill();
    lab.cli(&["verify"]).ok();
    lab.start_bench();
    assert_eq!(lab.json(&["show", text(&run["id"])]), run);
    assert_eq!(lab.cli(&["logs", text(&run["id"])]).ok().text(), "hello\n");
}

#[test]
fn verify_needs_no_coordinator_and_finds_each_kind_of_break() {
    let lab = recorded();
    let path = lab.bench.path("ledger.db");
    let whole = lab.root().join("whole.db");
    execute(&path, &format!("VACUUM INTO '{}'", whole.display()));
    for sql in [
        "UPDATE events SET subject = 'x' WHERE seq = 2",
        "UPDATE events SET at = at + 1 WHERE seq = 1",
        "DELETE FROM events WHERE seq = 2",
        "DELETE FROM events WHERE seq = (SELECT max(seq) FROM events)",
        "DELETE FROM events",
        "UPDATE runs SET state = 'succeeded'",
        "DELETE FROM runs",
    ] {
        std::fs::copy(&whole, &path).unwrap();
        lab.cli(&["verify"]).ok();
        let ledger = Connection::open(&path).unwrap();
        ledger.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false).unwrap();
        assert!(ledger.execute(sql, []).unwrap() > 0);
        drop(ledger);
        let verdict = lab.cli(&["verify", "--json"]);
        assert_eq!((verdict.status, &verdict.json()["ok"]), (Some(1), &false.into()), "{sql}: {verdict}");
    }
}

#[test]
fn a_ledger_from_a_later_release_is_refused_and_left_alone() {
    let lab = recorded();
    let path = lab.bench.path("ledger.db");
    assert!(number(&path, "PRAGMA user_version") >= 1);
    execute(&path, "PRAGMA user_version = 9999");
    assert_ne!(lab.cli(&["serve"]).says("upgrade").status, Some(0));
    assert_eq!([number(&path, "PRAGMA user_version"), number(&path, "SELECT count(*) FROM runs")], [9999, 1]);
}

#[test]
fn a_missing_or_cut_ledger_is_never_replaced_by_an_empty_one() {
    let lab = recorded();
    let path = lab.bench.path("ledger.db");
    execute(&path, "PRAGMA wal_checkpoint(truncate)");
    let cut = std::fs::read(&path).unwrap()[..10_000].to_vec();
    lab.bench.write("ledger.db", &cut);
    lab.cli(&["serve"]).exits(1).says("backup");
    assert!(std::fs::read(&path).unwrap() == cut);
    lab.bench.remove("ledger.db");
    lab.cli(&["serve"]).exits(1).says("backup");
    lab.cli(&["verify"]).exits(1);
    assert!(!path.exists());
}
