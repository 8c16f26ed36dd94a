use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicU32, Ordering};

use lantern_base::span::Span;
use lantern_base::stop::Halt;

use lantern_jobs::kinds::writeback::label::Labels;

use super::*;

const OUTCOMES: &str = "SELECT outcome FROM lookups";

#[test]
fn labels_and_counts_commit_together_and_a_second_run_changes_nothing() {
    let bed = Bed::cards();
    let job = Spec { sql: vec![COUNT_HELPED.into()], ..outcome(SIGNALS) };
    let report = bed.apply(&job);
    assert_eq!(bed.column(OUTCOMES), "'helped' 'hurt' 'mixed' 'none'");
    assert_eq!((report.changes.changed, bed.column("SELECT helped FROM lessons").as_str()), (5, "1 0"));
    let tally = report.tally.unwrap();
    assert_eq!(tally.labels, Labels { helped: 1, hurt: 1, mixed: 1, none: 1 });
    assert_eq!(json!(tally.unknown_work_values), json!({"running": 1}));
    let reasons = std::fs::read_to_string(bed.path("labels.jsonl")).unwrap();
    assert_eq!(
        reasons.lines().nth(1),
        Some(r#"{"key":2,"label":"hurt","changed":true,"why":"bad verdict 'was wrong'"}"#)
    );
    assert!(reasons.contains("work ok; recurrences: 2"), "{reasons}");

    let before = bed.bytes();
    let again = bed.job(&job).apply(&bed.path("second.jsonl"), &mut |_| panic!("nothing changed")).unwrap();
    assert_eq!((again.changes.changed, again.tally.unwrap().labels), (0, tally.labels));
    assert!(bed.bytes() == before && !bed.path("second.jsonl").exists());
}

#[test]
fn a_failing_statement_takes_the_labels_back_with_it() {
    let sql = vec!["UPDATE lessons SET helped = instant('never')".into()];
    Bed::cards().refuses(&Spec { sql, ..outcome(SIGNALS) }, "never");
}

#[test]
fn the_rows_of_a_key_count_together_in_any_order_and_of_any_type() {
    let mut bed = Bed::cards();
    let runs =
        "(2, 'DONE'), (1, 'done'), (99, 'done'), ('2', 'Timed out'), (NULL, 'done'), (99, 7), (3, 'ok'), (4, 'queued')";
    bed.attach("work", &format!("CREATE TABLE runs (turn, status); INSERT INTO runs VALUES {runs}"));
    let mut job = outcome("SELECT turn AS KEY, status AS work, 1 AS mesage FROM work.runs; -- by turn; all of them");
    job.outcome.as_mut().unwrap().work =
        serde_json::from_value(json!({"ok": "done", "rejected": "7", "ignore": "queued"})).unwrap();
    let tally = bed.apply(&job).tally.unwrap();
    assert_eq!(bed.column(OUTCOMES), "'helped' 'mixed' 'none' 'none'");
    assert_eq!(tally.labels, Labels { helped: 1, hurt: 0, mixed: 2, none: 2 });
    assert_eq!((tally.unmatched_keys, tally.null_keys, tally.unknown_work), (1, 1, 1));
    assert_eq!(tally.unused_columns, ["mesage"]);
}

#[test]
fn a_composite_key_and_quoted_names_are_labelled_and_undone() {
    for ending in [", PRIMARY KEY (\"the turn\", \"or\"\"der\")) WITHOUT ROWID", ")"] {
        let table = "\"my look.ups\"";
        let create = format!("CREATE TABLE {table} (\"the turn\", \"or\"\"der\" TEXT, \"out come\"{ending}");
        let rows = format!("INSERT INTO {table} VALUES (1, '007', NULL), (1, '7', 'was'), (2, '7', NULL)");
        let bed = Bed::new(&format!("{create}; {rows}"), &["my look.ups.out come"]);
        let signals = "SELECT 1 AS \"the turn\", 7 AS \"or\"\"der\", 'ok' AS work";
        let keys =
            json!({"table": "MY look.ups", "key": ["the turn", "or\"der"], "column": "Out come", "signals": signals});
        bed.apply(&spec(json!({"outcome": keys})));
        let labels = format!("SELECT \"out come\" FROM {table}");
        assert_eq!(bed.column(&labels), "NULL 'helped' NULL");
        assert_eq!((bed.undo(), bed.column(&labels).as_str()), ((1, 0), "NULL 'was' NULL"));
    }
}

#[test]
fn a_label_that_sql_then_overwrites_counts_once_and_undoes_to_the_first_value() {
    let bed = Bed::cards();
    let sql = vec!["UPDATE cards.lookups SET outcome = iif(id = 1, 'other', NULL) WHERE id < 3".into()];
    assert_eq!(bed.apply(&Spec { sql, ..outcome(SIGNALS) }).changes.changed, 3);
    assert_eq!((bed.undo(), bed.column(OUTCOMES).as_str()), ((3, 0), "NULL NULL NULL NULL"));
}

#[test]
fn bad_input_is_named() {
    let bed = Bed::cards();
    let with = |key: &str, value: &str| {
        let mut keys = json!({"table": "lookups", "key": "id", "column": "outcome", "signals": SIGNALS});
        keys[key] = json!(value);
        spec(json!({"outcome": keys}))
    };
    bed.refuses(&with("table", "lookup"), "no table lookup; the nearest is lookups");
    bed.refuses(&with("column", "outcom"), "no column lookups.outcom; the nearest is outcome");
    bed.refuses(&with("key", "turn"), "no column lookups.turn");
    bed.refuses(&with("key", "lesson"), "lookups.lesson is not unique: 2 rows have \"L1\"");
    bed.refuses(&with("signals", "SELECT id, work FROM lookups"), "`signals` returns no column `key`");
    bed.refuses(&with("signals", "SELECT id AS key, reply FROM lookups"), "none of `work`");
    bed.refuses(&with("signals", "SELECT id AS key FROM turns"), "no such table: turns");
    bed.refuses(&Spec { max_changes: Some(3), ..outcome(SIGNALS) }, "4 rows and `max_changes` is 3");

    let path = &bed.target.store.path;
    let mut bytes = bed.bytes();
    bytes[4096..].fill(0xAB);
    std::fs::write(path, bytes).unwrap();
    bed.refuses(&outcome(SIGNALS), "is corrupt");
    std::fs::write(path, [b'x'; 4096]).unwrap();
    bed.refuses(&outcome(SIGNALS), "not a database");
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o444)).unwrap();
    bed.refuses(&outcome(SIGNALS), "read-only");
}

#[test]
fn a_store_that_stays_busy_times_the_run_out() {
    let mut bed = Bed::cards();
    let other = bed.connect();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    bed.watch = Watch::new(&Stop::after(Span::seconds(1)), || Ok(()));
    let error = bed.job(&outcome(SIGNALS)).apply(&bed.path("undo.jsonl"), &mut |_| Ok(())).unwrap_err();
    assert!(matches!(error.downcast_ref(), Some(Halt::TimedOut(_))), "{error:#}");
}

#[test]
fn what_is_committed_during_the_wait_for_the_lock_is_labelled_and_is_what_an_undo_restores() {
    let mut bed = Bed::cards();
    bed.execute("PRAGMA journal_mode = WAL");
    let other = bed.connect();
    other
        .execute_batch("BEGIN IMMEDIATE; UPDATE lookups SET work = 'rejected', outcome = 'theirs' WHERE id = 1")
        .unwrap();
    // The switches are read at each try for the lock, which comes after the reasons are written.
    let other = parking_lot::Mutex::new(other);
    let reasons = bed.path("labels.jsonl");
    let commits = AtomicU32::new(0);
    bed.watch = Watch::new(&Stop::never(), move || {
        if reasons.metadata().is_ok_and(|file| file.len() > 0) && commits.fetch_add(1, Ordering::Relaxed) == 0 {
            other.lock().execute_batch("COMMIT").unwrap();
        }
        Ok(())
    });
    bed.apply(&outcome(SIGNALS));
    assert_eq!(bed.column(OUTCOMES), "'hurt' 'hurt' 'mixed' 'none'");
    assert_eq!((bed.undo(), bed.column(OUTCOMES).as_str()), ((4, 0), "'theirs' NULL NULL NULL"));
}

#[test]
fn a_row_that_someone_labels_during_the_second_labelling_is_left_for_the_next_run() {
    let bed = Bed::cards();
    bed.execute(
        "PRAGMA journal_mode = WAL;
         WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30000)
         INSERT INTO lookups (work) SELECT 'ok' FROM n",
    );
    // The reasons are more than a pipe holds, so their reader can stop each labelling half-way, and commit.
    let reasons = bed.path("labels.jsonl");
    let other = bed.connect();
    assert!(std::process::Command::new("mkfifo").arg(&reasons).status().unwrap().success());
    let meddler = std::thread::spawn(move || {
        for (label, is_last) in [("first", false), ("theirs", true)] {
            let mut pipe = std::fs::File::open(&reasons).unwrap();
            pipe.read_exact(&mut [0]).unwrap();
            other.execute("UPDATE lookups SET outcome = ?1 WHERE id = 1", [label]).unwrap();
            // A new pipe for each labelling, so that the two cannot run together.
            std::fs::remove_file(&reasons).unwrap();
            assert!(is_last || std::process::Command::new("mkfifo").arg(&reasons).status().unwrap().success());
            std::io::copy(&mut pipe, &mut std::io::sink()).unwrap();
        }
    });
    let report = bed.apply(&outcome(SIGNALS));
    assert_eq!((report.tally.unwrap().deferred, report.changes.changed), (1, 30_003));
    meddler.join().unwrap();
    let first = "SELECT outcome FROM lookups WHERE id = 1";
    assert_eq!(bed.column(first), "'theirs'");
    assert_eq!((bed.apply(&outcome(SIGNALS)).changes.changed, bed.column(first).as_str()), (1, "'helped'"));
}

#[test]
fn a_job_file_survives_json_and_its_faults_name_their_key() {
    let job = outcome(SIGNALS);
    assert_eq!(serde_json::from_value::<Spec>(json!(job)).unwrap(), job);
    let fault = |keys| spec(keys).validate().unwrap_err().key;
    assert_eq!(fault(json!({})), "sql");
    assert_eq!(fault(json!({"sql": "x", "attach": "CARDS"})), "attach");
    let keys = json!({"table": "t", "key": "k", "column": "c", "signals": "s", "work": {"ok": "Timed out"}});
    assert_eq!(fault(json!({"outcome": keys})), "outcome.work.timed_out");
}
