use std::path::Path;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use lantern_base::span::Span;
use lantern_base::stop::Stop;
use rusqlite::Connection;
use serde_json::{Value, json};

use super::work::examine;
use super::*;
use crate::period::Period;
use crate::stores;

const DATA: &str = "
    CREATE TABLE t (id INTEGER PRIMARY KEY, kind TEXT, at TEXT);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 12000)
    INSERT INTO t SELECT i, iif(i % 4 = 0, 'rare', 'usual'), '1970-01-01 00:00:' || printf('%02d', i % 60) FROM n;
    CREATE VIRTUAL TABLE words USING fts5(body);
    INSERT INTO words VALUES ('a lantern');
    CREATE VIRTUAL TABLE boxes USING rtree(id, x0, x1);
";

fn audit_in(folder: &Path, tables: &str, stop: &Stop) -> anyhow::Result<Value> {
    let path = folder.join("store.db");
    if !path.exists() {
        Connection::open(&path)?.execute_batch(DATA)?;
    }
    let spec: Spec = toml::from_str(&format!("snapshot = 'firefly/my-store'\n{tables}"))?;
    let contents = stores::sqlite::in_file(&path)?;
    let database =
        stores::open(&[stores::Store { target: spec.snapshot[0].clone(), contents, zone: TimeZone::UTC }], stop)?;
    let period = Period { since: Timestamp::from_second(10)?, until: Timestamp::from_second(20)? };
    Ok(json!(examine(&spec, &database, period, folder)?))
}

fn audit(tables: &str) -> Value {
    audit_in(tempfile::tempdir().unwrap().path(), tables, &Stop::never()).unwrap()
}

#[test]
fn queries_see_the_period_the_stores_name_and_virtual_tables() {
    let found = audit(
        r#"[queries]
        inside = 'SELECT count(*) AS n FROM "my-store".t WHERE instant(at) >= :since AND instant(at) < :until;'
        words = "SELECT body FROM words('lantern'), json_each('[1]') WHERE (SELECT count(*) FROM boxes) = 0"
        shape = "SELECT count(*) AS n, 1 AS n FROM pragma_table_info('t')""#,
    );
    assert_eq!(
        found["queries"],
        json!({"inside": [{"n": 2000}], "words": [{"body": "a lantern"}], "shape": [{"n": 3, "n:2": 1}]})
    );
}

#[test]
fn a_long_table_is_counted_whole_and_saved_whole() {
    let folder = tempfile::tempdir().unwrap();
    let tables = "[queries]\nall = 'SELECT id FROM t'\n[checks]\nall = 'SELECT id FROM t'";
    let found = audit_in(folder.path(), tables, &Stop::never()).unwrap();
    assert_eq!((&found["truncated"]["all"], &found["checks"]["all"]["violations"]), (&json!(12000), &json!(12000)));
    assert_eq!(found["queries"]["all"].as_array().unwrap().len(), 10_000);
    assert_eq!(std::fs::read_to_string(folder.path().join("checks.all.jsonl")).unwrap().lines().count(), 12000);
}

#[test]
fn a_sample_follows_its_seed_and_not_the_order_of_rows() {
    let sample = |order: &str, seed: u8| {
        audit(&format!("[samples.s]\nsql = 'SELECT id FROM t ORDER BY {order}'\nsize = 4\nseed = {seed}"))["samples"]["s"].take()
    };
    let drawn = sample("id", 7);
    assert_eq!((&drawn["population"], drawn["rows"].as_array().unwrap().len()), (&json!(12000), 4));
    assert_eq!(drawn, sample("id DESC", 7));
    assert_ne!(drawn["rows"], sample("id", 8)["rows"]);
}

#[test]
fn identical_rows_are_drawn_in_proportion() {
    let found = audit("[samples.s]\nsql = 'SELECT kind FROM t'\nsize = 1000");
    let rare = found["samples"]["s"]["rows"].as_array().unwrap().iter().filter(|row| row["kind"] == "rare").count();
    assert!((200..300).contains(&rare), "{rare}");
}

#[test]
fn no_sql_can_write_anywhere() {
    let folder = tempfile::tempdir().unwrap();
    let planted = folder.path().join("planted.db");
    for text in [
        "DELETE FROM t RETURNING id".to_owned(),
        "CREATE TEMP TABLE x AS SELECT 1".into(),
        "PRAGMA user_version = 5".into(),
        "PRAGMA query_only = OFF".into(),
        "SELECT 1; DELETE FROM t".into(),
        "SELECT load_extension('x')".into(),
        format!("VACUUM INTO '{}'", planted.display()),
        format!("ATTACH '{}' AS x", planted.display()),
    ] {
        let error = audit_in(folder.path(), &format!("[queries]\nq = \"{text}\""), &Stop::never()).unwrap_err();
        assert!(format!("{error:#}").starts_with("queries.q: "), "{text}: {error:#}");
        assert!(!planted.exists(), "{text}");
    }
}

#[test]
fn an_endless_query_ends_at_the_timeout() {
    let endless =
        "[checks]\nq = 'WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n'";
    let error = audit_in(tempfile::tempdir().unwrap().path(), endless, &Stop::after(Span::millis(50))).unwrap_err();
    assert_eq!(format!("{error:#}"), "checks.q: interrupted");
}

#[test]
fn guarded_functions_answer_as_the_plain_ones_do() {
    let calls =
        "SELECT instr('lantern', 'n'), instr(x'00ff', x'ff'), replace('a.b', '.', 1), trim('xax', 'x'), trim(' a '),
        ltrim(NULL, 'x'), hex(rtrim(CAST(x'ff61' AS TEXT), 'a')), unhex('0a-0b', '-'), 'Ab' LIKE 'a_',
        'a%' LIKE 'a!%' ESCAPE '!', 'Ab' GLOB 'a*', json_array(json_patch('{}', '{\"a\":1}'))";
    let folder = tempfile::tempdir().unwrap();
    Connection::open(folder.path().join("store.db"))
        .unwrap()
        .execute_batch(&format!("CREATE VIEW v AS {calls}"))
        .unwrap();
    let tables = format!("[queries]\nq = '''{calls} AS last'''");
    assert_eq!(audit_in(folder.path(), &tables, &Stop::never()).unwrap(), audit(&tables));
}

#[test]
fn a_schedule_written_below_a_table_is_not_taken_for_sql() {
    let validated =
        |line: &str| toml::from_str::<Spec>(&format!("snapshot = 'f/s'\n[checks]\n{line}")).unwrap().validate().is_ok();
    for line in ["cron = '0 0 * * *'", "cron = '*/5 * * * *'", "at = '2026-10-12 03:30'", "every = '15 minutes'"] {
        assert!(!validated(line), "{line}");
    }
    assert!(validated("at = '/* 1 */ SELECT 1'") && validated("always = 'VALUES(1)'"));
}
