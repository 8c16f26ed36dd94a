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
    let (job, record) = (outcome(SIGNALS), bed.path("undo.jsonl"));
    let stopped = bed.job(&job).apply(&record, &mut |_| {
        assert_eq!(std::fs::read_to_string(&record).unwrap().lines().nth(1), Some(r#"[0,[1],[null],["helped"]]"#));
        anyhow::bail!("the journal is full")
    });
    assert_eq!(stopped.unwrap_err().to_string(), "the journal is full");
    assert!(!was_committed(&bed.target, &record, &bed.watch).unwrap());
    bed.apply(&job);
    assert!(was_committed(&bed.target, &record, &bed.watch).unwrap());
}

#[test]
fn a_damaged_or_newer_record_restores_nothing() {
    let bed = Bed::cards();
    bed.apply(&outcome(SIGNALS));
    let (text, before) = (std::fs::read_to_string(bed.path("undo.jsonl")).unwrap(), bed.bytes());
    for (text, cause) in [
        (text[..text.len() - 5].to_owned(), "damaged"),
        (text.replace("[0,[4]", "[1,[4]"), "damaged"),
        (text.replace("\"format\":1", "\"format\":2"), "upgrade lantern"),
    ] {
        std::fs::write(bed.path("undo.jsonl"), text).unwrap();
        assert!(format!("{:#}", bed.try_undo().unwrap_err()).contains(cause));
        assert!(bed.bytes() == before);
    }
}
