use super::super::guard::{Reach, Update};
use super::super::rehearsal::compare;
use super::*;

#[test]
fn a_rehearsal_reports_what_would_change_and_leaves_the_store_alone() {
    for mode in ["WAL", "DELETE"] {
        let mut bed = Bed::cards();
        bed.execute(&format!(
            "PRAGMA journal_mode = {mode}; CREATE TABLE n (id INTEGER PRIMARY KEY AUTOINCREMENT); ANALYZE"
        ));
        bed.attach("work", "CREATE TABLE runs (x)");
        let before = bed.bytes();
        let report = bed.job(&Spec { sql: vec![COUNT_HELPED.into()], ..outcome(SIGNALS) }).rehearse().unwrap();
        assert!(bed.bytes() == before);
        assert_eq!((report.changes.changed, report.proof.unwrap().rows_differing), (5, 5));
        let example = json!({"table": "lessons", "key": {"id": "L1"}, "old": {"helped": 0}, "new": {"helped": 1}});
        assert_eq!(report.changes.examples[4], example);
        assert!(std::fs::read_to_string(bed.path("labels.jsonl")).unwrap().contains(r#""changed":true"#));
    }
}

#[test]
fn a_job_that_never_settles_fails_its_rehearsal() {
    let error = Bed::cards().job(&updates(&["UPDATE lessons SET helped = helped + 1"])).rehearse().unwrap_err();
    assert!(error.to_string().contains("a second pass changed 2 rows"), "{error:#}");
}

#[test]
fn a_rehearsal_that_fails_keeps_its_copy_too() {
    let bed = Bed::cards();
    let job = Spec { keep_copy: true, ..updates(&["UPDATE lessons SET helped = helped + 1"]) };
    bed.job(&job).rehearse().unwrap_err();
    let copy = Connection::open(bed.path(COPY_NAME)).unwrap();
    assert_eq!(copy.query_row("SELECT max(helped) FROM lessons", [], |row| row.get(0)), Ok(2));
    assert_eq!(bed.column("SELECT helped FROM lessons"), "0 0");
}

#[test]
fn the_comparison_finds_whatever_might_get_past_the_guard() {
    let reach = Reach {
        updates: [(
            "lookups".into(),
            [("outcome".into(), Update { writable: true, by_job: true, by_trigger: false })].into(),
        )]
        .into(),
        ..Reach::default()
    };
    for (damage, cause) in [
        ("UPDATE lookups SET reply = upper(reply)", "lookups.reply changed"),
        ("UPDATE lookups SET repeats = 2.0 WHERE id = 3", "lookups.repeats changed"),
        ("UPDATE lessons SET rowid = rowid + 5", "lessons.rowid changed"),
        ("DELETE FROM lessons WHERE id = 'L4'", "number of rows in lessons"),
        ("ALTER TABLE lessons ADD COLUMN x", "sqlite_schema.sql changed"),
    ] {
        let before = Bed::cards();
        let after = Bed::cards();
        after.execute("UPDATE lookups SET outcome = 'x' WHERE id = 1");
        assert_eq!(compare(&before.connect(), &after.connect(), &reach).unwrap().rows_differing, 1);
        after.execute(damage);
        let error = compare(&before.connect(), &after.connect(), &reach).unwrap_err();
        assert!(error.to_string().contains(cause), "{error:#}");
    }
}
