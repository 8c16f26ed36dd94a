use super::*;

const TABLE: &str = "CREATE TABLE m (id INTEGER PRIMARY KEY, text TEXT, s REAL, made TEXT, gone INTEGER DEFAULT 0, any, meta TEXT, note{more})";
const ROW: &str = r#"INSERT INTO m (text, s, made, any, meta) VALUES ('Élan', 5.35, '2026-10-12 03:30:59.9996', 'x', '{"kind": "a", "n": 1.5}')"#;
const WRITABLE: [&str; 6] = ["m.text", "m.s", "m.gone", "m.any", "m.meta", "m.note"];

fn bed(more_columns: &str, index: &str) -> Bed {
    Bed::of_application(&format!("{}; {index}; {ROW}", TABLE.replace("{more}", more_columns)), &WRITABLE)
}

#[test]
fn what_two_versions_may_compute_differently_is_refused_by_name_and_found_by_an_inspection() {
    if !application::is_installed() {
        return;
    }
    for (columns, index, set, named) in [
        ("", "CREATE INDEX i ON m (round(s, 2))", "s = s / 2", "the index i of m depends on round()"),
        ("", "CREATE INDEX i ON m (gone, julianday(made))", "gone = 1", "the index i of m depends on julianday()"),
        ("", "CREATE INDEX i ON m (CAST(s AS TEXT))", "s = 1.0 / 3", "the index i of m depends on the real number s"),
        ("", "CREATE INDEX i ON m (gone, 'v' || (s * 2))", "gone = 1", "the index i"),
        ("", "CREATE INDEX i ON m (gone) WHERE date(made) > '2026'", "gone = 1", "the index i of m depends on date()"),
        ("", "CREATE INDEX i ON m (made) WHERE round(s, 2) > 2.67", "s = 2.675", "the index i"),
        ("", "CREATE INDEX i ON m (made) WHERE s > 0.12345678901234567", "s = 1", "the number 0.12345678901234567"),
        ("", "CREATE INDEX i ON m (printf('%.2f', s))", "s = 1", "printf()"),
        (
            ", r AS (round(s, 2)), q AS (r + 1)",
            "CREATE INDEX i ON m (q)",
            "s = 1",
            "the index i of m depends on round()",
        ),
        (", r AS (round(s, 2)) UNIQUE", "", "s = 1", "the index sqlite_autoindex_m_1"),
        (", r AS (round(s, 2)) STORED", "", "gone = 1", "the stored column m.r depends on round()"),
        (", r TEXT AS (s) STORED", "", "s = 1", "the stored column m.r"),
    ] {
        let bed = bed(columns, index);
        let job = updates(&[&format!("UPDATE m SET {set}")]);
        bed.refuses(&job, named);
        assert!(bed.job(&job).inspect().is_err(), "{named}");
    }
}

#[test]
fn what_every_version_computes_alike_is_written_and_undone_and_the_application_finds_no_fault() {
    if !application::is_installed() {
        return;
    }
    for (columns, index) in [
        ("", "CREATE INDEX i ON m (lower(text))"),
        ("", "CREATE INDEX i ON m (s) WHERE gone = 0"),
        ("", "CREATE INDEX i ON m (lower(any) COLLATE NOCASE DESC, length(text), substr(made, 1, 10))"),
        ("", r#"CREATE INDEX i ON "m" ([text]) WHERE s > 0.7 AND NOT gone AND any IN ('x', "y") AND text LIKE 'a%'"#),
        ("", "CREATE INDEX i ON m (-s * 2.5, abs(s), coalesce(note, ''), CASE WHEN gone THEN 1 END)"),
        ("", "CREATE INDEX i ON m (gone, json_extract(meta, '$.kind'), meta ->> 'kind')"),
        ("", "CREATE INDEX untouched ON m (julianday(made))"),
        (", r AS (round(s, 2))", ""),
        (", l AS (ln(s + 1))", "CREATE INDEX i ON m (l)"),
        (", l REAL AS (ln(s + 1) * pow(s, 0.5)) STORED", "CREATE INDEX i ON m (l)"),
    ] {
        let bed = bed(columns, index);
        let before = bed.application("SELECT * FROM m");
        let job = updates(&["UPDATE m SET text = 'Ab', s = 2.675, gone = 1, any = 'y'"]);
        bed.job(&job).rehearse().unwrap();
        assert_eq!(bed.apply(&job).changes.changed, 1);
        assert_eq!(bed.application("PRAGMA integrity_check"), "ok", "{index}");
        assert_eq!(bed.undo(), (1, 0));
        assert_eq!(bed.application("PRAGMA integrity_check; SELECT * FROM m"), format!("ok\n{before}"), "{index}");
    }
}

#[test]
fn a_value_that_an_index_would_have_to_convert_is_refused() {
    if !application::is_installed() {
        return;
    }
    for (index, set) in [
        ("lower(any)", "any = 1.0 / 3"),
        ("CAST(text AS REAL)", "text = '0.1234567890123456789'"),
        ("gone, meta ->> '$.n'", "gone = 1"),
        ("json_extract(meta, '$.kind')", "meta = '{kind: 1}'"),
    ] {
        let bed = bed("", &format!("CREATE INDEX fragile ON m ({index})"));
        bed.refuses(&updates(&[&format!("UPDATE m SET {set}")]), "for the index fragile of m");
    }
}

#[test]
fn the_indexes_of_a_table_that_a_trigger_writes_count_too() {
    let mut bed = Bed::new(
        "CREATE TABLE m (s); INSERT INTO m VALUES (1); CREATE TABLE log (s); CREATE INDEX rounded ON log (round(s, 2));
         CREATE TRIGGER note AFTER UPDATE ON m BEGIN INSERT INTO log VALUES (new.s); END",
        &["m.s"],
    );
    bed.target.allow_triggers.push("note".into());
    bed.refuses(&updates(&["UPDATE m SET s = 2.675"]), "the index rounded of log");
}

#[test]
fn the_math_functions_give_what_the_applications_give() {
    if !application::is_installed() {
        return;
    }
    let calls = "ln(x), exp(x), sqrt(x), pow(x, 1.5), mod(x, 2), ceil(x), floor(x), trunc(x), sin(x), acos(x), atan2(x, 3), tanh(x)";
    let mut bed = Bed::of_application(
        "CREATE TABLE m (x, a, b, c, d, e, f, g, h, i, j, k, l); INSERT INTO m (x) VALUES (0), (-1), (0.3), (7), (-2.5), ('4'), ('x'), (NULL)",
        &[],
    );
    bed.target.writable = ('a'..='l').map(|column| format!("m.{column}")).collect();
    let row = "a, b, c, d, e, f, g, h, i, j, k, l";
    assert_eq!(bed.changed(&[&format!("UPDATE m SET ({row}) = ({calls})")]), 6);
    assert_eq!(bed.application(&format!("SELECT x FROM m WHERE ({row}) IS NOT ({calls})")), "");
}
