use super::*;

#[test]
fn only_real_changes_count() {
    let bed = Bed::new(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, any, word TEXT COLLATE NOCASE, n INTEGER, r REAL);
         INSERT INTO t VALUES (1, 1, 'a', 1, 1.0), (2, NULL, NULL, NULL, NULL)",
        &["t.any", "t.word", "t.n", "t.r"],
    );
    for (statements, changed) in [
        (&["UPDATE t SET any = any, word = word"][..], 0),
        (&["UPDATE t SET n = '1', r = 1 WHERE id = 1"], 0),
        (&["UPDATE t SET n = 5", "UPDATE OR REPLACE t SET n = 6", "UPDATE t SET n = iif(id = 1, 1, NULL)"], 0),
        (&["UPDATE t SET word = upper(word)"], 1),
        (&["UPDATE t SET any = 1.0 WHERE id = 1"], 1),
        (&["UPDATE t SET n = 1"], 1),
        (&["UPDATE t SET n = NULL RETURNING id", "UPDATE t SET r = 7"], 2),
    ] {
        assert_eq!(bed.changed(statements), changed, "{statements:?}");
    }
    assert_eq!(bed.column("SELECT word FROM t UNION ALL SELECT any FROM t"), "'A' NULL 1.0 NULL");
    bed.refuses(&Spec { max_changes: Some(1), ..updates(&["UPDATE t SET r = 8"]) }, "2 rows and `max_changes` is 1");
    assert_eq!(bed.apply(&Spec { max_changes: Some(2), ..updates(&["UPDATE t SET r = 8"]) }).changes.changed, 2);
}

#[test]
fn ids_from_a_file_match_keys_of_any_type_and_keep_their_zeros() {
    for (key_type, keys, file, text, retired) in [
        ("INTEGER", "(7), (8)", "in.csv", "id,verdict\n7,bad\n", "7"),
        ("INTEGER", "(7), (8)", "in.csv", "id,verdict\n007,bad\n", "7"),
        ("", "(7), (8)", "in.csv", "id,verdict\n7,bad\n", "7"),
        ("TEXT", "('7'), ('007')", "in.csv", "\u{feff}id,verdict\r\n7,bad\r\n", "'7'"),
        ("TEXT", "('7'), ('007')", "in.csv", "id,verdict\n007,bad\n9,bad\n", "'007'"),
        ("TEXT", "('1.1'), ('1.10')", "in.csv", "id,verdict\n1.10,bad\n", "'1.10'"),
        ("TEXT", "('7'), ('007')", "in.jsonl", "{\"id\": 9}\n{\"id\": 7, \"verdict\": \"bad\"}\n", "'7'"),
        ("INTEGER", "(7), (8)", "in.jsonl", "{\"id\": \"7\", \"verdict\": \"bad\"}\n", "7"),
        ("INTEGER", "(7), (8)", "in.jsonl", "", ""),
    ] {
        for statement in [
            "UPDATE m SET verdict = 'bad' WHERE id IN (SELECT id FROM input)",
            "UPDATE m SET verdict = input.verdict FROM input WHERE input.id = m.id",
            "UPDATE m SET verdict = (SELECT verdict FROM input i WHERE m.id = i.id)",
            "UPDATE m SET verdict = 'bad' WHERE rowid IN (SELECT m.rowid FROM m JOIN input USING (id))",
        ] {
            let schema =
                format!("CREATE TABLE m (id {key_type} PRIMARY KEY, verdict); INSERT INTO m (id) VALUES {keys}");
            let mut bed = Bed::new(&schema, &["m.verdict"]);
            bed.give_input(file, text);
            bed.changed(&[statement]);
            assert_eq!(
                bed.column("SELECT id FROM m WHERE verdict = 'bad'"),
                retired,
                "{key_type} {text:?} {statement}"
            );
        }
    }
}

#[test]
fn numbers_in_a_csv_compare_as_numbers() {
    let mut bed = Bed::cards();
    bed.give_input("in.csv", "id,score\n1,10\n2,4.5\n3,\n");
    bed.changed(&["UPDATE lookups SET outcome = 'low' WHERE id IN (SELECT id FROM input WHERE score < 5)"]);
    assert_eq!(bed.column("SELECT id FROM lookups WHERE outcome = 'low'"), "2");
}

#[test]
fn an_input_without_the_column_does_not_match_every_row() {
    let mut bed = Bed::cards();
    bed.give_input("in.csv", "lookup_id\n1\n");
    bed.refuses(&updates(&["UPDATE lookups SET outcome = 'x' WHERE id IN (SELECT id FROM input)"]), "(lookup_id)");
    bed.refuses(&updates(&["UPDATE lookups SET outcome = (SELECT input.verdict FROM input)"]), "has: lookup_id");
}
