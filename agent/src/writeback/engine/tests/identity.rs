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
fn what_the_application_does_to_its_rows_every_day_does_not_hide_them() {
    let fifty = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50) SELECT i";
    let hit = "UPDATE m SET hits = hits + 1";
    for (columns, rows, work) in [
        ("id INTEGER PRIMARY KEY, hits", "VALUES (1, 0, 0), (2, 3, 0), (3, 5, 0)".to_owned(), hit),
        ("id INTEGER PRIMARY KEY, kind, hits", format!("{fifty}, 'k' || (i % 3), 7 * i, 0 FROM n"), hit),
        ("id INTEGER PRIMARY KEY, text, hits", "VALUES (1, 'a', 5, 0), (2, 'b', 1, 0), (3, 'a', 9, 0)".into(), hit),
        (
            "id INTEGER PRIMARY KEY, text, hits",
            "VALUES (1, 'a', 1, 0), (2, 'a', 1, 0)".into(),
            "UPDATE m SET hits = 2 WHERE id = 2",
        ),
        ("text, hits", "VALUES ('a', 1, 0), ('a', 3, 0), ('b', 5, 0)".into(), hit),
        (
            "id INTEGER PRIMARY KEY, text, weight",
            format!("{fifty}, 't' || i, i * 0.1, 0 FROM n"),
            "UPDATE m SET weight = weight * 0.9",
        ),
        (
            "id INTEGER PRIMARY KEY, text, query",
            format!("{fifty}, 't' || i, 'q' || i, 0 FROM n"),
            "UPDATE m SET query = 'new' WHERE id = 50",
        ),
        (
            "id INTEGER PRIMARY KEY, text, status",
            "VALUES (1, 'a', 'new', 0), (2, 'b', 'open', 0)".into(),
            "UPDATE m SET status = 'done'",
        ),
        (
            "id INTEGER PRIMARY KEY, text, hits",
            "VALUES (1, 'a', 1, 0), (2, 'b', 2, 0)".into(),
            "UPDATE m SET hits = 3 WHERE id = 2",
        ),
        (
            "text, hits",
            "VALUES ('a', 1, 0), ('b', 2, 0)".into(),
            "UPDATE m SET hits = 3 WHERE text = 'b'; UPDATE m SET rowid = rowid + 5; VACUUM",
        ),
        ("ref UNIQUE, text", "VALUES (NULL, 'a', 0), (NULL, 'b', 0)".into(), "UPDATE m SET ref = 'r' WHERE text = 'a'"),
    ] {
        let schema = format!("CREATE TABLE m ({columns}, gone); INSERT INTO m {rows}");
        let ((_, left_alone), gone) = undone_after(&schema, work, "SELECT sum(gone) FROM m");
        assert_eq!((left_alone, gone.as_str()), (0, "0"), "{columns}: {work}");
    }
}

#[test]
fn a_newcomer_is_not_taken_for_a_dead_row_on_slight_evidence() {
    let day = |day: u8| format!("'2026-01-0{day} 01:02:03'");
    for (columns, rows, newcomer) in [
        (
            "id INTEGER PRIMARY KEY, text",
            "(1, 'x', 0), (2, 'y', 0), (3, 'x', 0), (4, 'y', 0)".to_owned(),
            "'new'".to_owned(),
        ),
        (
            "id INTEGER PRIMARY KEY, text, source",
            "(1, 'a', 's1', 0), (2, 'b', 's2', 0), (3, 'c', 's3', 0)".into(),
            "'new', 's2'".into(),
        ),
        (
            "id INTEGER PRIMARY KEY, made, who",
            format!("(1, {}, 'a', 0), (2, {}, 'b', 0)", day(1), day(2)),
            format!("{}, 'b'", day(9)),
        ),
        ("id INTEGER PRIMARY KEY, text", "(1, 'a', 0), (2, NULL, 0)".into(), "'new'".into()),
        ("id TEXT PRIMARY KEY, text", "(1, 'a', 0), (2, 'b', 0)".into(), "'new'".into()),
    ] {
        let schema = format!("CREATE TABLE m ({columns}, gone); INSERT INTO m VALUES {rows}");
        let work = format!("DELETE FROM m WHERE id = 2; INSERT INTO m VALUES (2, {newcomer}, 1)");
        let ((_, left_alone), gone) = undone_after(&schema, &work, "SELECT id + 0 FROM m WHERE gone");
        assert_eq!((left_alone, gone.as_str()), (1, "2"), "{columns}");
    }
}

#[test]
fn a_column_that_the_job_only_names_or_a_migration_renames_still_tells_rows_apart() {
    let reversed = "CREATE TABLE n (id, text, gone); INSERT INTO n SELECT * FROM m ORDER BY rowid DESC; DROP TABLE m; ALTER TABLE n RENAME TO m";
    let reused = "DELETE FROM m WHERE id = 3; INSERT INTO m VALUES (3, 'new', 1)";
    for (set, migration) in [(", text = trim(text)", ""), ("", "ALTER TABLE m RENAME text TO body")] {
        for (key, ids, work, gone) in
            [("UNIQUE", ["NULL"; 3], reversed, "30 20 10"), ("INTEGER PRIMARY KEY", ["1", "2", "3"], reused, "10 20 1")]
        {
            let [a, b, c] = ids;
            let schema = format!(
                "CREATE TABLE m (id {key}, text, gone); INSERT INTO m VALUES ({a}, 'a', 10), ({b}, 'b', 20), ({c}, 'c', 30)"
            );
            let bed = Bed::new(&schema, &["m.gone", "m.text"]);
            bed.changed(&[&format!("UPDATE m SET gone = 1{set}")]);
            bed.execute(&format!("{work}; {migration}"));
            bed.undo();
            assert_eq!(bed.column("SELECT gone FROM m"), gone, "{set} {key}");
        }
    }
}

#[test]
fn a_key_that_is_never_given_twice_survives_any_edit() {
    for key in ["id INTEGER PRIMARY KEY AUTOINCREMENT", "id TEXT PRIMARY KEY", "id TEXT UNIQUE"] {
        let ids = if key.contains("TEXT") { ["'k1'", "'k2'"] } else { ["1", "2"] };
        let schema = format!(
            "CREATE TABLE m ({key}, text, gone); INSERT INTO m VALUES ({0}, 'a', 0), ({1}, 'b', 0)",
            ids[0], ids[1]
        );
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
