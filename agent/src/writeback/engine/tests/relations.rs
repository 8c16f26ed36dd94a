//! Triggers and foreign keys behave as they do for the application.

use super::*;

const COUNTED: &str = "
    CREATE TABLE topics (id INTEGER PRIMARY KEY, name, reviewed DEFAULT 0, retired DEFAULT 0);
    CREATE TABLE notes (id INTEGER PRIMARY KEY, topic, text, gone DEFAULT 0);
    INSERT INTO topics (name) VALUES ('t'); INSERT INTO notes (topic, text) VALUES (1, 'a'), (1, 'b');
    CREATE TRIGGER count AFTER UPDATE OF gone ON notes BEGIN
        UPDATE topics SET retired = retired + new.gone - old.gone WHERE id = new.topic;
    END";

fn counted(schema: &str) -> Bed {
    let mut bed = Bed::new(schema, &["topics.reviewed", "topics.retired", "notes.gone"]);
    bed.target.allow_triggers.push("count".into());
    bed
}

#[test]
fn a_count_that_a_trigger_keeps_is_right_after_the_undo_in_any_order() {
    let children = "UPDATE notes SET gone = 1";
    let only_up = COUNTED.replace("ON notes BEGIN", "ON notes WHEN new.gone BEGIN");
    for schema in [COUNTED, &only_up] {
        for statements in [
            ["UPDATE topics SET reviewed = 1", children],
            [children, "UPDATE topics SET reviewed = 1"],
            ["UPDATE topics SET reviewed = 1, retired = 0", children],
        ] {
            let bed = counted(schema);
            assert_eq!((bed.changed(&statements), bed.column("SELECT retired FROM topics").as_str()), (3, "2"));
            assert_eq!((bed.undo(), bed.column("SELECT retired || reviewed FROM topics").as_str()), ((3, 0), "'00'"));
        }
    }
}

#[test]
fn a_count_that_the_job_and_a_trigger_left_as_it_was_stays_so() {
    let children = "UPDATE notes SET gone = 1";
    for (first, statements) in [
        (0, &["UPDATE topics SET reviewed = 1", children, "UPDATE topics SET retired = 0"][..]),
        (0, &["UPDATE topics SET retired = retired - 2", children]),
        (2, &["UPDATE topics SET retired = 0", children]),
    ] {
        let bed = counted(&format!("{COUNTED}; UPDATE topics SET retired = {first}"));
        let changed = bed.changed(statements);
        assert_eq!((bed.undo(), bed.column("SELECT retired FROM topics")), ((changed, 0), first.to_string()));
        assert_eq!(changed, statements.len() as u64);
    }
}

#[test]
fn an_inspection_finds_a_trigger_that_is_not_allowed() {
    let bed = Bed::new(COUNTED, &["notes.gone"]);
    let error = bed.job(&updates(&["UPDATE notes SET gone = 1"])).inspect().unwrap_err();
    assert!(format!("{error:#}").contains("fires the trigger count"), "{error:#}");
}

#[test]
fn a_trigger_may_break_a_foreign_key_as_it_does_for_the_application() {
    let mut bed = Bed::new(
        "CREATE TABLE users (id INTEGER PRIMARY KEY); CREATE TABLE log (who REFERENCES users); CREATE TABLE m (v); INSERT INTO m VALUES (0);
         CREATE TRIGGER note AFTER UPDATE ON m BEGIN INSERT INTO log VALUES (0); END",
        &["m.v"],
    );
    bed.target.allow_triggers.push("note".into());
    assert_eq!((bed.changed(&["UPDATE m SET v = 1"]), bed.undo()), (1, (1, 0)));
}

#[test]
fn a_count_keeps_the_share_of_a_row_that_is_left_alone() {
    let bed = counted(COUNTED);
    bed.changed(&["UPDATE topics SET reviewed = 1", "UPDATE notes SET gone = 1"]);
    bed.execute("UPDATE notes SET text = 'another note' WHERE id = 2");
    assert_eq!(bed.undo(), (2, 1));
    assert_eq!(bed.column("SELECT retired FROM topics UNION ALL SELECT sum(gone) FROM notes"), "1 1");
}

#[test]
fn a_trigger_that_touches_its_own_row_fires_once() {
    for writable in [&["m.slug"][..], &["m.slug", "m.version"]] {
        let mut bed = Bed::new(
            "CREATE TABLE m (id INTEGER PRIMARY KEY, slug UNIQUE, version DEFAULT 0); INSERT INTO m (slug) VALUES ('a'), ('b');
             CREATE TRIGGER touch AFTER UPDATE ON m BEGIN UPDATE m SET version = version + 1 WHERE id = new.id; END",
            writable,
        );
        bed.target.allow_triggers.push("touch".into());
        let job = updates(&["UPDATE m SET slug = upper(slug)"]);
        bed.job(&job).rehearse().unwrap();
        assert_eq!((bed.apply(&job).changes.changed, bed.column("SELECT version FROM m").as_str()), (2, "1 1"));
        assert_eq!((bed.undo(), bed.column("SELECT slug FROM m ORDER BY id").as_str()), ((2, 0), "'a' 'b'"));
    }
}

#[test]
fn a_triggers_replace_fires_no_delete_trigger_and_no_cascade() {
    let mut bed = Bed::new(
        "CREATE TABLE m (id INTEGER PRIMARY KEY, v UNIQUE); CREATE TABLE latest (id INTEGER PRIMARY KEY, v); CREATE TABLE deaths (id);
         CREATE TABLE readers (latest REFERENCES latest ON DELETE CASCADE);
         INSERT INTO m VALUES (1, 1); INSERT INTO latest VALUES (1, 1); INSERT INTO readers VALUES (1);
         CREATE TRIGGER copy AFTER UPDATE ON m BEGIN INSERT OR REPLACE INTO latest VALUES (new.id, new.v); END;
         CREATE TRIGGER mourn AFTER DELETE ON latest BEGIN INSERT INTO deaths VALUES (old.id); END",
        &["m.v"],
    );
    bed.target.allow_triggers.push("copy".into());
    let state = "SELECT v FROM latest UNION ALL SELECT count(*) FROM readers UNION ALL SELECT count(*) FROM deaths";
    assert_eq!((bed.changed(&["UPDATE m SET v = 2"]), bed.column(state).as_str()), (1, "2 1 0"));
    assert_eq!((bed.undo(), bed.column(state).as_str()), ((1, 0), "1 1 0"));
}

#[test]
fn a_foreign_key_that_the_application_does_not_enforce_stops_neither_a_write_nor_its_undo() {
    for (parent, old, new) in [("p (id)", 1, 7), ("p (id PRIMARY KEY)", 9, 7), ("p (id PRIMARY KEY)", 9, 1)] {
        let schema = format!(
            "CREATE TABLE {parent}; INSERT INTO p VALUES (1); CREATE TABLE m (p REFERENCES p (id)); INSERT INTO m VALUES ({old})"
        );
        let bed = Bed::new(&schema, &["m.p"]);
        assert_eq!((bed.changed(&[&format!("UPDATE m SET p = {new}")]), bed.undo()), (1, (1, 0)), "{parent}");
        assert_eq!(bed.column("SELECT p FROM m"), old.to_string());
    }
}

#[test]
fn a_foreign_key_that_is_whole_stays_whole_unless_the_policy_says_otherwise() {
    let schema = "CREATE TABLE p (id INTEGER PRIMARY KEY); INSERT INTO p VALUES (1), (2), (3);
                  CREATE TABLE m (id INTEGER PRIMARY KEY, p REFERENCES p); INSERT INTO m VALUES (1, 1), (2, 2)";
    let mut bed = Bed::new(schema, &["m.p"]);
    bed.refuses(&updates(&["UPDATE m SET p = 7"]), "leaving m.p with values that p does not have");
    bed.changed(&["UPDATE m SET p = 3"]);
    bed.execute("DELETE FROM p WHERE id = 1");
    assert_eq!((bed.undo(), bed.column("SELECT p FROM m").as_str()), ((1, 1), "3 2"));
    bed.target.foreign_keys = Some(true);
    bed.refuses(&updates(&["UPDATE m SET p = 7"]), "FOREIGN KEY");
    bed.target.foreign_keys = Some(false);
    assert_eq!(bed.changed(&["UPDATE m SET p = 7"]), 2);
}
