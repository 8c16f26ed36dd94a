use super::*;

/// Retires every row, lets the application work, and undoes. Returns the counts, and what `query` then gives.
fn undone_after(schema: &str, work: &str, query: &str) -> ((u64, u64), String) {
    let bed = Bed::new(schema, &["m.gone"]);
    bed.changed(&["UPDATE m SET gone = 1"]);
    bed.execute(work);
    (bed.undo(), bed.column(query))
}

#[test]
fn a_new_row_with_a_dead_rows_id_is_left_alone() {
    for key in ["id INTEGER PRIMARY KEY", "id INT PRIMARY KEY", "id"] {
        for (id, newcomer) in [(3, "'new', 'note', 0"), (3, "'new', 'note', 5"), (2, "'new', 'note', 0")] {
            let (counts, gone) = undone_after(
                &format!(
                    "CREATE TABLE m ({key}, text, kind, hits DEFAULT 0, gone);
                     INSERT INTO m VALUES (1, 'a', 'note', 0, 10), (2, 'b', 'note', 0, 20), (3, 'c', 'note', 0, 30)"
                ),
                &format!("DELETE FROM m WHERE id = {id}; INSERT INTO m VALUES ({id}, {newcomer}, 1)"),
                "SELECT gone FROM m ORDER BY id",
            );
            assert_eq!((counts, gone.as_str()), ((2, 1), if id == 3 { "10 20 1" } else { "10 1 30" }), "{key} {id}");
        }
    }
    let turns = "CREATE TABLE m (id INTEGER PRIMARY KEY, turn, lesson, gone); INSERT INTO m VALUES (1, 1, 'L1', 0), (2, 1, 'L1', 0), (3, 2, 'L1', 0)";
    let reuse = "DELETE FROM m WHERE id = 3; INSERT INTO m VALUES (NULL, 3, 'L1', 1)";
    assert_eq!(undone_after(turns, reuse, "SELECT gone FROM m"), ((2, 1), "0 0 1".into()));
}

#[test]
fn a_row_that_has_only_been_used_is_restored() {
    let stamps = "'2026-10-01 00:00:01'), (2, 'b', 2, 0, '2026-10-01 00:00:02'";
    for key in ["id INTEGER PRIMARY KEY", "id TEXT PRIMARY KEY", "id"] {
        for hits in ["hits", "hits INTEGER DEFAULT 0"] {
            for work in [
                "UPDATE m SET hits = hits + 1",
                "UPDATE m SET hits = hits + 1, used = '2026-10-12 03:30:00'",
                "UPDATE m SET hits = hits + 1; UPDATE m SET rowid = rowid + 0; VACUUM",
            ] {
                let schema = format!(
                    "CREATE TABLE m ({key}, text, {hits}, gone, used); INSERT INTO m VALUES (1, 'a', 1, 0, {stamps})"
                );
                assert_eq!(
                    undone_after(&schema, work, "SELECT gone FROM m"),
                    ((2, 0), "0 0".into()),
                    "{key} {hits} {work}"
                );
            }
        }
    }
    let bare = "CREATE TABLE m (id INTEGER PRIMARY KEY, hits DEFAULT 0, gone DEFAULT 0); INSERT INTO m (id) VALUES (1)";
    assert_eq!(undone_after(bare, "UPDATE m SET hits = 4", "SELECT gone FROM m"), ((1, 0), "0".into()));
}

#[test]
fn a_key_that_is_never_given_twice_survives_any_edit() {
    for key in ["id INTEGER PRIMARY KEY AUTOINCREMENT", "id TEXT PRIMARY KEY", "id TEXT UNIQUE"] {
        let schema = format!("CREATE TABLE m ({key}, text, gone); INSERT INTO m VALUES (1, 'a', 0), (2, 'b', 0)");
        assert_eq!(
            undone_after(&schema, "UPDATE m SET text = text || '!'", "SELECT gone FROM m"),
            ((2, 0), "0 0".into()),
            "{key}"
        );
    }
}

#[test]
fn rows_whose_unique_column_is_null_are_found_after_a_rebuild() {
    let (counts, rows) = undone_after(
        "CREATE TABLE m (ref UNIQUE, text, gone); INSERT INTO m VALUES (NULL, 'a', 10), (NULL, 'b', 20), (NULL, 'c', 30)",
        "CREATE TABLE n (ref UNIQUE, text, gone); INSERT INTO n SELECT * FROM m ORDER BY text DESC; DROP TABLE m; ALTER TABLE n RENAME TO m",
        "SELECT text || gone FROM m ORDER BY text",
    );
    assert_eq!((counts, rows.as_str()), ((3, 0), "'a10' 'b20' 'c30'"));
}

#[test]
fn twins_are_restored_only_while_it_is_known_which_is_which() {
    let twins =
        "CREATE TABLE m (text, gone); INSERT INTO m VALUES ('x', 1), ('twin', 10), ('twin', 1), ('twin', 30), ('z', 1)";
    for (work, counts, gone) in [
        ("", (2, 0), "1 10 1 30 1"),
        ("VACUUM", (2, 0), "1 10 1 30 1"),
        ("INSERT INTO m VALUES ('twin', 1)", (2, 0), "1 10 1 30 1 1"),
        ("DELETE FROM m WHERE rowid = 2", (1, 1), "1 1 30 1"),
        ("DELETE FROM m WHERE rowid = 2; VACUUM", (0, 2), "1 1 1 1"),
        ("DELETE FROM m WHERE rowid = 1; VACUUM", (0, 2), "1 1 1 1"),
    ] {
        assert_eq!(undone_after(twins, work, "SELECT gone FROM m"), (counts, gone.into()), "{work}");
    }
}

#[test]
fn a_key_in_the_applications_own_collation_is_undone_or_not_written() {
    for (rowids, is_written) in [("", true), ("WITHOUT ROWID", false)] {
        let bed = Bed::new("CREATE TABLE plain (v); INSERT INTO plain VALUES (0)", &["m.gone", "plain.v"]);
        let application = bed.connect();
        application.create_collation("backwards", |a, b| b.cmp(a)).unwrap();
        let schema = format!(
            "CREATE TABLE m (name TEXT COLLATE backwards PRIMARY KEY, gone) {rowids}; INSERT INTO m VALUES ('a', 0), ('b', 0)"
        );
        application.execute_batch(&schema).unwrap();
        bed.job(&updates(&["UPDATE plain SET v = 1"])).rehearse().unwrap();
        let job = updates(&["UPDATE m SET gone = 1"]);
        if is_written {
            bed.job(&job).rehearse().unwrap();
            assert_eq!((bed.apply(&job).changes.changed, bed.undo()), (2, (2, 0)));
        } else {
            bed.refuses(&job, "backwards");
        }
        let state = "SELECT (SELECT sum(gone) FROM m) || integrity_check FROM pragma_integrity_check";
        assert_eq!(application.query_row(state, [], |row| row.get::<_, String>(0)).unwrap(), "0ok");
    }
}

#[test]
fn records_of_the_first_format_are_undone_where_their_rows_can_be_told() {
    let header = r#"{"format":1,"tables":[{"table":"m","locator":["rowid"],"witness":["ref"],"digest":false,"columns":["gone"]}]}"#;
    let record = format!("{header}\n[0,[1,\"a\"],[10],[1]]\n[0,[2,null],[20],[1]]\n[0,[3,null],[30],[1]]\n");
    for (rows, counts, gone) in [
        ("('a', 1), (NULL, 1), (NULL, 1)", (3, 0), "10 20 30"),
        ("(NULL, 1), (NULL, 1), (NULL, 1), ('a', 1)", (1, 2), "1 1 1 10"),
    ] {
        let bed = Bed::new(&format!("CREATE TABLE m (ref UNIQUE, gone); INSERT INTO m VALUES {rows}"), &["m.gone"]);
        std::fs::write(bed.path("undo.jsonl"), &record).unwrap();
        assert_eq!((bed.undo(), bed.column("SELECT gone FROM m").as_str()), (counts, gone));
    }
}
