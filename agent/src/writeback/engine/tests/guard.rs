use super::*;

#[test]
fn nothing_but_updates_to_writable_columns_gets_through() {
    let mut bed = Bed::cards();
    bed.attach("work", "CREATE TABLE lookups (outcome); INSERT INTO lookups VALUES (1)");
    bed.give_input("in.csv", "id\n1\n");
    let copy = bed.path("copy.db");
    for (statement, cause) in [
        ("UPDATE lookups SET reply = 'x'", "lookups.reply"),
        ("update LOOKUPS set outcome = 'x', REPLY = 'x' where 0", "lookups.reply"),
        ("UPDATE lookups SET id = id + 10", "lookups.id"),
        ("UPDATE lookups SET _rowid_ = 9 WHERE id = 1", "lookups.ROWID"),
        ("INSERT INTO lookups (outcome) VALUES ('x')", "insert into lookups"),
        ("REPLACE INTO lookups (id, outcome) VALUES (1, 'x')", "insert into lookups"),
        ("INSERT INTO lookups (id) VALUES (1) ON CONFLICT DO UPDATE SET outcome = 'x'", "insert into lookups"),
        ("WITH x AS (SELECT 1) DELETE FROM lookups", "delete from lookups"),
        ("UPDATE work.lookups SET outcome = 'x'", "in work, which is read-only"),
        ("UPDATE lantern_input SET c0 = 2", "in temp, which is read-only"),
        ("DROP TABLE lessons", "schema"),
        ("ALTER TABLE lookups ADD COLUMN x", "schema"),
        ("CREATE TEMP TABLE x (y)", "schema"),
        ("CREATE INDEX x ON lookups (outcome)", "schema"),
        ("ANALYZE", "refused"),
        ("REINDEX", "refused"),
        ("PRAGMA user_version = 3", "PRAGMA user_version"),
        ("PRAGMA data_version", "refused"),
        ("ATTACH ':memory:' AS other", "attach"),
        ("DETACH work", "detach"),
        ("COMMIT", "transaction"),
        ("SAVEPOINT x", "transaction"),
        ("VACUUM", "refused"),
        (&format!("VACUUM INTO (SELECT '{}')", copy.display()), "refused"),
        ("UPDATE lookups SET outcome = load_extension('absent')", "load_extension"),
        ("UPDATE lookups SET outcome = 'x'; DELETE FROM lookups", "delete from lookups"),
        ("UPDATE lookups SET outcome = 'x'; UPDATE lookups SET outcome = 'y'", "several statements"),
    ] {
        bed.refuses(&updates(&["UPDATE lessons SET helped = 5", statement]), cause);
    }
    assert!(!copy.exists());
    bed.refuses(&outcome("DELETE FROM lookups RETURNING id AS key"), "delete from lookups");
    bed.refuses(&outcome("UPDATE lookups SET outcome = 'x' RETURNING id AS key"), "must be a SELECT");
    bed.target.writable.clear();
    bed.refuses(&outcome(SIGNALS), "lookups.outcome");
}

#[test]
fn a_trigger_or_a_cascade_cannot_reach_further() {
    let bed = Bed::new(
        "CREATE TABLE a (id INTEGER PRIMARY KEY, noted, touched, code UNIQUE, at); CREATE TABLE log (what);
         CREATE TABLE child (code REFERENCES a (code) ON UPDATE CASCADE);
         INSERT INTO a (code) VALUES (1); INSERT INTO child VALUES (1);
         CREATE TRIGGER note AFTER UPDATE OF noted ON a BEGIN INSERT INTO log VALUES (1); END;
         CREATE TRIGGER lantern_touch AFTER UPDATE OF touched ON a BEGIN UPDATE a SET at = 1; END;
         CREATE VIEW v AS SELECT what FROM log;
         CREATE TRIGGER instead INSTEAD OF UPDATE ON v BEGIN DELETE FROM log; END;",
        &["a.noted", "a.touched", "a.code", "v.what"],
    );
    bed.refuses(&updates(&["UPDATE a SET noted = 1"]), "a.noted fires the trigger note, which would insert into log");
    bed.refuses(&updates(&["UPDATE a SET touched = 1"]), "would update a.at");
    bed.refuses(&updates(&["UPDATE a SET code = 2"]), "child.code");
    bed.refuses(&updates(&["UPDATE v SET what = 2"]), "delete from log");
}

#[test]
fn replace_cannot_delete_a_row() {
    for (table, verb) in [
        ("t (id INTEGER PRIMARY KEY, code UNIQUE)", "UPDATE OR REPLACE"),
        ("t (id INTEGER PRIMARY KEY, code UNIQUE ON CONFLICT REPLACE)", "UPDATE"),
        ("t (id PRIMARY KEY, code UNIQUE) WITHOUT ROWID", "UPDATE OR REPLACE"),
        ("t (id, code, twice AS (code * 2) UNIQUE)", "UPDATE OR REPLACE"),
    ] {
        for trigger in ["", "CREATE TRIGGER note AFTER UPDATE ON t BEGIN INSERT INTO log VALUES (1); END"] {
            let rows = "CREATE TABLE log (x); INSERT INTO t (id, code) VALUES (1, 1), (2, 2)";
            let mut bed = Bed::new(&format!("CREATE TABLE {table}; {rows}; {trigger}"), &["t.code"]);
            bed.target.allow_triggers.push("note".into());
            bed.refuses(&updates(&[&format!("{verb} t SET code = 1 WHERE id = 2")]), "t.code would delete a row");
        }
    }
    let bed = Bed::new(&CARDS.replace("outcome TEXT", "outcome TEXT UNIQUE ON CONFLICT REPLACE"), &["lookups.outcome"]);
    bed.refuses(&outcome("SELECT id AS key, 'ok' AS work FROM lookups"), "would delete a row");
}

#[test]
fn what_could_not_be_undone_is_refused_even_when_listed() {
    let bed = Bed::new(
        "CREATE TABLE a (id INTEGER PRIMARY KEY, x, g AS (x + 1)); CREATE TABLE b (k PRIMARY KEY) WITHOUT ROWID;
         CREATE TABLE c (rowid); CREATE VIRTUAL TABLE f USING fts5(body);",
        &["a.id", "a.g", "b.k", "c.rowid", "f.body", "f_data.block"],
    );
    bed.refuses(&updates(&["UPDATE a SET id = 2"]), "a.id, by which an undo finds the row");
    bed.refuses(&updates(&["UPDATE b SET k = 2"]), "b.k, by which an undo finds the row");
    bed.refuses(&updates(&["UPDATE c SET oid = 2"]), "c.ROWID");
    bed.refuses(&updates(&["UPDATE a SET g = 2"]), "generated column");
    bed.refuses(&updates(&["UPDATE f SET body = 2"]), "virtual table");
    bed.refuses(&updates(&["UPDATE f_data SET block = 2"]), "f_data may not be modified");
}

#[test]
fn allowed_triggers_keep_an_index_and_a_counter_right_through_a_rehearsal_a_run_and_an_undo() {
    let mut bed = Bed::new(
        "CREATE TABLE notes (id INTEGER PRIMARY KEY, tag TEXT, version DEFAULT 0);
         CREATE VIRTUAL TABLE search USING fts5(tag, content = notes, content_rowid = id);
         INSERT INTO notes (tag) VALUES ('old'), ('new'); INSERT INTO search (search) VALUES ('rebuild');
         CREATE TRIGGER reindex_tag AFTER UPDATE OF tag ON notes BEGIN
             INSERT INTO search (search, rowid, tag) VALUES ('delete', old.id, old.tag);
             INSERT INTO search (rowid, tag) VALUES (new.id, new.tag);
         END;
         CREATE TRIGGER bump AFTER UPDATE ON notes BEGIN UPDATE notes SET version = version + 1 WHERE id = new.id; END;",
        &["notes.tag"],
    );
    let job = updates(&["UPDATE notes SET tag = 'new'"]);
    bed.target.allow_triggers = vec!["bump".into()];
    bed.refuses(&job, "reindex_tag");
    bed.target.allow_triggers.push("REINDEX_TAG".into());
    bed.refuses(&updates(&["UPDATE notes SET version = 9"]), "notes.version");
    bed.refuses(&updates(&["INSERT INTO search (search) VALUES ('delete-all')"]), "insert into search");

    let proof = bed.job(&job).rehearse().unwrap().proof.unwrap();
    assert!(proof.left_to_triggers.contains(&"notes.version".into()), "{proof:?}");
    assert_eq!(bed.apply(&job).changes.changed, 1);
    assert_eq!(bed.column("SELECT rowid FROM search('new')"), "1 2");
    assert_eq!(bed.column("SELECT version FROM notes"), "1 0");
    assert_eq!(bed.undo(), (1, 0));
    assert_eq!(bed.column("SELECT rowid FROM search('old')"), "1");
}

#[test]
fn virtual_tables_can_be_read() {
    let mut bed = Bed::cards();
    bed.execute("CREATE VIRTUAL TABLE box USING rtree(id, a, b); INSERT INTO box VALUES (1, 0, 1)");
    bed.attach("work", "CREATE VIRTUAL TABLE f USING fts5(body); INSERT INTO f VALUES ('x'), ('found')");
    let ids = "SELECT id FROM box UNION SELECT rowid FROM work.f('found') UNION SELECT value FROM json_each('[3]')";
    assert_eq!(bed.changed(&[&format!("UPDATE lookups SET outcome = 'x' WHERE id IN ({ids})")]), 3);
}
