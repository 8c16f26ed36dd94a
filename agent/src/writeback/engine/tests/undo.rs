use super::*;

#[test]
fn every_kind_of_value_comes_back_exactly() {
    let values = "(NULL), (1), (1.0), (0.1 + 0.2), (9e999), (-9223372036854775808), ('1'), (''), (x''), (x'00ff'), \
                  (CAST(x'ff00fe' AS TEXT)), ('a''\"' || char(10, 0, 233))";
    let bed = Bed::new(&format!("CREATE TABLE t (v); INSERT INTO t VALUES {values}"), &["t.v"]);
    let all = "SELECT typeof(v) || hex(v) || iif(typeof(v) = 'real', quote(v), '') FROM t";
    let before = bed.column(all);
    assert_eq!(bed.changed(&["UPDATE t SET v = 'gone'"]), 12);
    assert_eq!((bed.undo(), bed.column(all)), ((12, 0), before));
}

#[test]
fn rows_that_were_changed_or_deleted_since_are_left_and_listed() {
    let bed = Bed::cards();
    bed.apply(&outcome(SIGNALS));
    bed.execute(
        "UPDATE lookups SET outcome = 'HELPED' WHERE id = 1; DELETE FROM lookups WHERE id = 2;
         UPDATE lookups SET reply = 'another column' WHERE id = 3; UPDATE lookups SET outcome = NULL WHERE id = 4",
    );
    let undone = bed.try_undo().unwrap();
    assert_eq!((undone.restored, undone.already_restored, undone.left_alone), (1, 1, 2));
    assert_eq!(undone.left_alone_rows[1]["key"], json!({"id": 2}));
    assert_eq!(std::fs::read_to_string(bed.path("left.jsonl")).unwrap().lines().count(), 2);
    assert_eq!(bed.column("SELECT outcome FROM lookups"), "'HELPED' NULL NULL");
    assert_eq!(bed.column("SELECT reply FROM lookups WHERE id = 3"), "'another column'");
}

#[test]
fn a_row_is_found_after_its_rowid_has_moved_and_a_newcomer_is_not_taken_for_it() {
    for columns in ["name TEXT PRIMARY KEY, v", "name UNIQUE, v", "name, v"] {
        let rows = "('a', 1), ('b', 2), ('c', 3), (NULL, 4)";
        let bed = Bed::new(&format!("CREATE TABLE t ({columns}); INSERT INTO t VALUES {rows}"), &["t.v"]);
        bed.changed(&["UPDATE t SET v = 0"]);
        bed.execute("DELETE FROM t WHERE name = 'a'; UPDATE t SET rowid = rowid - 1; INSERT INTO t VALUES ('z', 0)");
        assert_eq!(
            (bed.undo(), bed.column("SELECT v FROM t ORDER BY name").as_str()),
            ((3, 1), "4 2 3 0"),
            "{columns}"
        );
    }
}

#[test]
fn unique_values_and_cascades_are_restored_in_an_order_that_works() {
    let bed = Bed::new(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, place UNIQUE); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3);
         CREATE TABLE child (place REFERENCES t (place) ON UPDATE CASCADE); INSERT INTO child VALUES (3)",
        &["t.place", "child.place"],
    );
    assert_eq!(bed.changed(&["UPDATE t SET place = place - 1"]), 4);
    assert_eq!(bed.undo(), (4, 0));
    assert_eq!(bed.column("SELECT place FROM t UNION ALL SELECT place FROM child"), "1 2 3 3");
}

#[test]
fn an_undo_deletes_no_row_to_make_room_and_keeps_to_the_policy_of_the_day() {
    let schema = "CREATE TABLE t (id INTEGER PRIMARY KEY, v UNIQUE ON CONFLICT REPLACE); INSERT INTO t VALUES (1, 1)";
    let mut bed = Bed::new(schema, &["t.v"]);
    bed.changed(&["UPDATE t SET v = 2"]);
    bed.execute("INSERT INTO t VALUES (2, 1)");
    assert_eq!((bed.undo(), bed.column("SELECT v FROM t ORDER BY id").as_str()), ((0, 1), "2 1"));
    bed.target.writable.clear();
    assert!(bed.try_undo().unwrap_err().to_string().contains("t.v, which is not writable"));
}

#[test]
fn the_old_values_are_on_disk_before_the_commit() {
    let bed = Bed::cards();
    let job = outcome(SIGNALS);
    let record = bed.path("undo.jsonl");
    let stopped = bed.job(&job).apply(&record, &mut |_| {
        assert!(
            std::fs::read_to_string(&record)
                .unwrap()
                .lines()
                .nth(1)
                .unwrap()
                .starts_with(r#"[0,[1],[null],["helped"],"#)
        );
        anyhow::bail!("the journal is full")
    });
    assert_eq!(stopped.unwrap_err().to_string(), "the journal is full");
    let commit = || was_committed(&bed.target, &record, &bed.watch).unwrap();
    assert_eq!(commit(), Commit::NotMade);
    bed.execute("UPDATE lookups SET outcome = 'helped' WHERE id = 1");
    assert_eq!(commit(), Commit::Unclear);
    bed.apply(&job);
    assert_eq!(commit(), Commit::Made);
}

#[test]
fn a_damaged_or_newer_record_restores_nothing() {
    let bed = Bed::cards();
    bed.apply(&outcome(SIGNALS));
    let text = std::fs::read_to_string(bed.path("undo.jsonl")).unwrap();
    let before = bed.bytes();
    for (text, cause) in [
        (text[..text.len() - 5].to_owned(), "damaged"),
        (text.replace("[0,[4]", "[1,[4]"), "damaged"),
        (text.replace("\"format\":2", "\"format\":3"), "upgrade lantern"),
    ] {
        std::fs::write(bed.path("undo.jsonl"), text).unwrap();
        assert!(format!("{:#}", bed.try_undo().unwrap_err()).contains(cause));
        assert!(bed.bytes() == before);
    }
}

#[test]
fn a_shift_or_a_shuffle_of_unique_positions_is_undone_in_linear_time() {
    let rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 4000) SELECT i, i % 4, (i * 1237) % 4001 FROM n";
    let shuffle = "UPDATE t SET position = ((position - 10000) * 7) % 4001";
    for (index, statements) in [
        ("position", ["UPDATE t SET position = position + 10000", "UPDATE t SET position = position - 9999"]),
        ("position", ["UPDATE t SET position = position + 10000", shuffle]),
        ("list, position", ["UPDATE t SET position = position + 10000", "UPDATE t SET position = position - 9996"]),
        ("abs(position)", ["UPDATE t SET position = position + 10000", shuffle]),
    ] {
        let schema = format!(
            "CREATE TABLE t (id INTEGER PRIMARY KEY, list, position INTEGER NOT NULL CHECK (position > 0));
             CREATE UNIQUE INDEX places ON t ({index}); INSERT INTO t {rows}"
        );
        let mut bed = Bed::new(&schema, &["t.position"]);
        let before = bed.column("SELECT position FROM t ORDER BY id");
        assert_eq!(bed.changed(&statements), 4000, "{index}");
        // Quadratic work would be millions of statements, and this stops it.
        bed.watch = Watch::new(&Stop::after(lantern_base::span::Span::seconds(20)), || Ok(()));
        assert_eq!(bed.undo(), (4000, 0), "{index}");
        assert!(bed.column("SELECT position FROM t ORDER BY id") == before, "{index}");
    }
}

#[test]
fn rows_behind_a_value_that_the_application_has_taken_stay_as_they_are() {
    let bed = Bed::new(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, p UNIQUE); INSERT INTO t VALUES (1, 3), (2, 2), (3, 1), (4, 9)",
        &["t.p"],
    );
    bed.changed(&["UPDATE t SET p = p + 1"]);
    bed.execute("INSERT INTO t VALUES (5, 1)");
    assert_eq!((bed.undo(), bed.column("SELECT p FROM t ORDER BY id").as_str()), ((1, 3), "4 3 2 9 1"));
    assert_eq!(was_committed(&bed.target, &bed.path("redo.jsonl"), &bed.watch).unwrap(), Commit::Made);
}

#[test]
fn a_write_that_could_not_be_undone_is_refused() {
    let bed = Bed::new(
        "CREATE TABLE m (id INTEGER PRIMARY KEY, gone, p INTEGER NOT NULL UNIQUE CHECK (p IN (1, 2, 9)));
         INSERT INTO m VALUES (1, 0, 1), (2, 0, 2);
         CREATE TRIGGER for_good BEFORE UPDATE OF gone ON m WHEN old.gone BEGIN SELECT RAISE(ABORT, 'gone for good'); END",
        &["m.gone", "m.p"],
    );
    bed.refuses(&updates(&["UPDATE m SET gone = 1"]), "could not be undone: m {\"id\":1}: gone for good");
    let swap =
        ["UPDATE m SET p = 9 WHERE id = 1", "UPDATE m SET p = 1 WHERE id = 2", "UPDATE m SET p = 2 WHERE id = 1"];
    bed.refuses(&updates(&swap), "could not be undone");
    let lax = "CREATE TABLE m (v CHECK (v > 0)); PRAGMA ignore_check_constraints = ON; INSERT INTO m VALUES (0)";
    Bed::new(lax, &["m.v"]).refuses(&updates(&["UPDATE m SET v = 1"]), "could not be undone");
}

#[test]
fn the_list_of_conflicts_stays_small_enough_to_report() {
    let columns: Vec<String> = (0..40).map(|at| format!("c{at}")).collect();
    let writable: Vec<String> = columns.iter().map(|column| format!("t.{column}")).collect();
    let rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 250) SELECT i FROM n";
    let schema = format!("CREATE TABLE t (id INTEGER PRIMARY KEY, {}); INSERT INTO t (id) {rows}", columns.join(", "));
    let bed = Bed::new(&schema, &writable.iter().map(String::as_str).collect::<Vec<_>>());
    let set = |letter: u8| {
        let each: Vec<String> =
            columns.iter().map(|column| format!("{column} = printf('%.500c', char({letter}))")).collect();
        format!("UPDATE t SET {}", each.join(", "))
    };
    let report = bed.apply(&updates(&[&set(b',')]));
    bed.execute(&set(b'['));
    let undone = bed.try_undo().unwrap();
    assert!(undone.left_alone == 250 && !undone.left_alone_rows.is_empty() && !report.changes.examples.is_empty());
    assert!([json!(undone), json!(report)].iter().all(|it| lantern_proto::bounds::json_fits(&it.to_string())));
    assert_eq!(std::fs::read_to_string(bed.path("left.jsonl")).unwrap().lines().count(), 250);
}

#[test]
fn a_migration_that_took_what_the_undo_needs_is_named() {
    for (migration, cause) in [
        (
            "ALTER TABLE lookups RENAME outcome TO label",
            "no longer has the column lookups.outcome, which the change wrote",
        ),
        ("ALTER TABLE lookups RENAME id TO number", "no longer has lookups.id"),
        ("ALTER TABLE lookups RENAME TO looks", "has no table lookups"),
    ] {
        let bed = Bed::cards();
        bed.apply(&outcome(SIGNALS));
        bed.execute(migration);
        let error = format!("{:#}", bed.try_undo().unwrap_err());
        assert!(error.contains(cause) && error.contains("migration"), "{error}");
    }
    let bed = Bed::cards();
    bed.apply(&outcome(SIGNALS));
    bed.execute("ALTER TABLE lookups RENAME reply TO answer; ALTER TABLE lookups ADD note");
    assert_eq!(bed.undo(), (4, 0));
}
