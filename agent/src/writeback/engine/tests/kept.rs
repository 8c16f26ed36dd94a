//! Labels whose evidence has gone.

use lantern_jobs::kinds::writeback::label::Labels;

use super::*;

const TURNS: &str = "
    CREATE TABLE lookups (id INTEGER PRIMARY KEY, reply, repeats DEFAULT 0, outcome);
    CREATE TABLE runs (turn, status);
    CREATE TABLE recurrences (turn)";
const JOINED: &str = "
    SELECT id AS key, status AS work, reply AS message,
           (SELECT count(*) FROM recurrences r WHERE r.turn = id) AS recurrences
    FROM lookups LEFT JOIN runs ON turn = id";

fn bed(rows: &str) -> Bed {
    Bed::new(&format!("{TURNS}; {rows}"), &["lookups.outcome"])
}

/// The labels after a change to the store and a run, and how many of them were kept.
#[track_caller]
fn assert_after(bed: &Bed, signals: &str, change: &str, labels: &str, kept: u64) {
    bed.execute(change);
    let job = outcome(signals);
    let rehearsed = bed.job(&job).rehearse().unwrap().tally.unwrap().kept;
    let live = bed.apply(&job).tally.unwrap().kept;
    let found = bed.column("SELECT outcome FROM lookups").replace('\'', "");
    assert_eq!((found.as_str(), rehearsed, live), (labels, Some(kept), Some(kept)));
    assert_eq!(bed.apply(&job).changes.changed, 0);
}

#[test]
fn a_label_stays_when_its_evidence_goes_and_follows_it_when_it_comes_back_different() {
    let bed = bed("INSERT INTO lookups (reply) VALUES ('Next question'), (NULL), ('That worked'), (NULL), (NULL);
        INSERT INTO runs VALUES (1, 'ok'), (2, 'rejected'), (5, 'running'); INSERT INTO recurrences VALUES (4)");
    assert_after(&bed, JOINED, "", "helped hurt helped hurt none", 0);
    let loss = "DELETE FROM runs; DELETE FROM recurrences; UPDATE lookups SET reply = '' WHERE id = 3";
    assert_after(&bed, JOINED, loss, "helped hurt helped hurt none", 4);
    let tally = bed.apply(&outcome(JOINED)).tally.unwrap();
    assert_eq!(tally.labels, Labels { helped: 2, hurt: 2, mixed: 0, none: 1 });
    let reasons = std::fs::read_to_string(bed.path("labels.jsonl")).unwrap();
    assert!(reasons.starts_with(r#"{"key":1,"label":"helped","changed":false,"why":"no signal; kept"#), "{reasons}");
    let back = "INSERT INTO runs VALUES (1, 'rejected'), (2, 'running'), (4, 'ok')";
    assert_after(&bed, JOINED, back, "hurt hurt helped mixed none", 2);
}

#[test]
fn evidence_that_reads_differently_relabels_even_where_another_signal_has_no_value() {
    let bed = bed("INSERT INTO lookups (reply) VALUES ('That worked'), (NULL), ('That was wrong');
        INSERT INTO runs VALUES (2, 'ok'), (3, 'ok')");
    assert_after(&bed, JOINED, "", "helped helped mixed", 0);
    let edit = "UPDATE lookups SET reply = 'Hello' WHERE id != 2; UPDATE runs SET status = 'running' WHERE turn = 2";
    assert_after(&bed, JOINED, edit, "none none helped", 0);
}

#[test]
fn a_mixed_label_stays_when_one_side_goes() {
    let bed = bed("INSERT INTO lookups (reply) VALUES ('That worked'), (NULL), (NULL);
        INSERT INTO runs VALUES (1, 'rejected'), (2, 'rejected'), (2, 'ok'), (3, 'rejected'), (3, 'ok')");
    assert_after(&bed, JOINED, "", "mixed mixed mixed", 0);
    let change = "DELETE FROM runs WHERE status = 'rejected' AND turn < 3; UPDATE runs SET status = 'ok'";
    assert_after(&bed, JOINED, change, "mixed mixed helped", 2);
    assert_after(&bed, JOINED, "UPDATE lookups SET reply = 'Hello'", "hurt mixed helped", 1);
}

#[test]
fn a_stored_count_of_none_is_evidence_and_a_computed_one_is_not() {
    for (count, label, kept) in [("repeats", "none", 0), ("coalesce(nullif(repeats, 0), 0)", "hurt", 1)] {
        let bed = bed("INSERT INTO lookups (repeats) VALUES (2)");
        let signals = format!("SELECT id AS key, {count} AS recurrences FROM lookups");
        assert_after(&bed, &signals, "", "hurt", 0);
        assert_after(&bed, &signals, "UPDATE lookups SET repeats = 0", label, kept);
    }
}

#[test]
fn a_key_that_leaves_the_signals_is_counted_and_its_basis_remembered() {
    let bed = bed("INSERT INTO lookups (id) VALUES (1), (2); INSERT INTO runs VALUES (1, 'ok'), (2, 'running')");
    let signals = "SELECT turn AS key, status AS work, NULL AS message FROM runs";
    assert_after(&bed, signals, "", "helped none", 0);
    assert_after(&bed, signals, "DELETE FROM runs", "helped none", 1);
    assert_after(&bed, signals, "INSERT INTO runs VALUES (1, 'running')", "none none", 0);
}

#[test]
fn a_label_from_before_bases_were_remembered_stays_unless_something_speaks_against_it() {
    let bed = bed("INSERT INTO lookups (reply, outcome) VALUES
            ('Hello', 'helped'), ('That worked', 'mixed'), (NULL, 'helped'), ('Hello', 'helped'), (NULL, 'theirs');
        INSERT INTO runs VALUES (3, 'rejected'), (4, 'running')");
    assert_after(&bed, JOINED, "", "helped mixed hurt none none", 2);
}

#[test]
fn clearing_a_label_or_dropping_its_signal_from_the_job_has_it_judged_afresh() {
    let bed = bed("INSERT INTO lookups (id) VALUES (1), (2); INSERT INTO runs VALUES (1, 'ok'), (2, 'ok')");
    assert_after(&bed, JOINED, "", "helped helped", 0);
    assert_after(&bed, JOINED, "DELETE FROM runs; UPDATE lookups SET outcome = NULL WHERE id = 1", "none helped", 1);
    assert_after(&bed, "SELECT id AS key, reply AS message FROM lookups", "", "none none", 0);
}
