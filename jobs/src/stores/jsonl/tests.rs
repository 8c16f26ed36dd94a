//! The virtual table against an ordinary one that holds the same log.

use std::sync::atomic::{AtomicU64, Ordering};

use jiff::tz::TimeZone;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rusqlite::types::Value;

use super::*;
use crate::stores::{self, Database, Format, Store, sqlite};

/// A log in memory that counts the bytes read from it.
struct Metered {
    content: Vec<u8>,
    read_bytes: AtomicU64,
}

impl Image for Metered {
    fn bytes(&self) -> u64 {
        self.content.len() as u64
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> anyhow::Result<()> {
        self.read_bytes.fetch_add(buffer.len() as u64, Ordering::Relaxed);
        buffer.copy_from_slice(&self.content[offset as usize..][..buffer.len()]);
        Ok(())
    }
}

fn metered(content: impl Into<Vec<u8>>) -> Arc<Metered> {
    Arc::new(Metered { content: content.into(), read_bytes: AtomicU64::new(0) })
}

fn store(name: &str, contents: Arc<dyn Contents>) -> Store {
    Store { target: format!("firefly/{name}").parse().unwrap(), contents, zone: TimeZone::UTC }
}

fn log_store(name: &str, log: Arc<Metered>) -> Store {
    store(name, Format::Jsonl.read(log, &Stop::never()).unwrap())
}

fn open(stores: &[Store]) -> Database {
    stores::open(stores, &Stop::never()).unwrap()
}

fn answer(connection: &Connection, query: &str) -> Vec<Vec<Value>> {
    let mut statement = connection.prepare(query).unwrap();
    let columns = statement.column_count();
    let rows = statement.query_map([], |row| (0..columns).map(|column| row.get(column)).collect());
    rows.unwrap().map(Result::unwrap).collect()
}

fn filled(content: &[u8]) -> anyhow::Result<(Connection, LineCounts, tempfile::TempDir)> {
    let folder = tempfile::tempdir()?;
    let log = folder.path().join("log.jsonl");
    let database = folder.path().join("log.db");
    std::fs::write(&log, content)?;
    let counts = fill(&database, File::open(log)?, &|| Ok(()))?;
    Ok((Connection::open(database)?, counts, folder))
}

fn line() -> impl Strategy<Value = String> {
    let short =
        ["", " \r", "bad", "{\"a\":NaN}", "5", "5.0", "-0", "0", "7e0", "0.5", "\"5\"", "\"A\"", "\"a\"", " [1] "];
    prop_oneof![
        3 => proptest::sample::select(short.to_vec()).prop_map(str::to_owned),
        1 => (0..20_000_usize).prop_map(|length| format!("\"{}\"", "é".repeat(length / 2))),
    ]
}

const VALUES: [&str; 18] = [
    "0",
    "1",
    "7",
    "23",
    "-3",
    "7.0",
    "7.5",
    "-0.5",
    "1e300",
    "9223372036854775807",
    "NULL",
    "'7'",
    "' 7.5 '",
    "'x'",
    "'-inf'",
    "'-1e999'",
    "''",
    "x'37'",
];
const QUERIES: [&str; 16] = [
    "SELECT *, rowid FROM log",
    "SELECT count(*), min(line), max(line) FROM log",
    "SELECT max(line), json FROM log",
    "SELECT * FROM log ORDER BY line DESC, json LIMIT 5 OFFSET 2",
    "SELECT line FROM log ORDER BY json, line DESC",
    "SELECT line FROM log WHERE line IN (9, 2, '2', 2.0, 30, NULL) ORDER BY line DESC",
    "SELECT line FROM log WHERE line < 4 OR rowid > 20 ORDER BY 1",
    "SELECT line FROM log WHERE line BETWEEN 5 AND 25 AND line > 8 ORDER BY rowid DESC",
    "SELECT line, count(*) FROM log GROUP BY line ORDER BY line DESC",
    "SELECT a.line, b.line FROM log a FULL JOIN log b ON b.line = a.line + 1 ORDER BY 1, 2",
    "SELECT line, (SELECT max(line) FROM log b WHERE b.line < a.line) FROM log a",
    "SELECT a.line, b.line FROM log a JOIN log b USING (json) ORDER BY 1, 2 DESC",
    "SELECT a.line, b.line FROM log a JOIN log b ON a.json = b.json COLLATE NOCASE ORDER BY 1, 2",
    "SELECT a.line, b.line FROM log a CROSS JOIN log b ON b.json = a.line ORDER BY 1, 2",
    "SELECT a.line, b.line FROM log a CROSS JOIN log b ON b.json = CAST(a.json AS NUMERIC) ORDER BY 1, 2",
    "SELECT line FROM log WHERE json IN ('5', 0, 0.5, '\"a\"') ORDER BY line",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_query_answers_as_on_an_ordinary_table(lines in proptest::collection::vec(line(), 0..60)) {
        let content = lines.join("\n") + "\n[]\n";
        let (ordinary, counts, _folder) = filled(content.as_bytes()).unwrap();
        let store = log_store("events", metered(content));
        prop_assert_eq!(store.contents.line_counts(), Some(&counts));
        let database = open(&[store]);
        let mut queries = QUERIES.map(str::to_owned).to_vec();
        for operator in ["=", "IS", "<", "<=", ">", ">="] {
            for value in VALUES {
                queries.push(format!("SELECT line FROM log WHERE line {operator} {value}"));
                queries.push(format!("SELECT line FROM log WHERE line {operator} {value} ORDER BY line DESC"));
            }
        }
        for query in queries {
            prop_assert!(answer(&database, &query) == answer(&ordinary, &query), "{query}");
        }
    }
}

#[test]
fn look_ups_and_joins_read_no_more_of_the_log_than_they_must() {
    let padding = "x".repeat(400);
    let log = metered((1..=10_000).map(|n| format!("[{},\"{padding}\"]\n", n % 9000)).collect::<String>());
    let store = log_store("events", log.clone());
    let few_blocks = 3 * blocks::BLOCK_BYTES;
    for (query, expected, most_bytes) in [
        ("SELECT json ->> 0 FROM log WHERE line = 5000", 5000, few_blocks),
        ("SELECT sum(line) FROM (SELECT line FROM events.log ORDER BY line DESC LIMIT 2)", 19_999, few_blocks),
        ("SELECT max(line) FROM log", 10_000, few_blocks),
        ("SELECT min(line) FROM log", 1, few_blocks),
        ("SELECT count(*) FROM log WHERE line > 7000 AND line <= 7010", 10, few_blocks),
        ("SELECT count(*) FROM log WHERE line IN (1, 9999)", 2, few_blocks),
        ("SELECT count(*) FROM log a JOIN log b ON b.line = a.line + 1", 9999, 2 * log.bytes()),
        ("SELECT count((SELECT max(line) FROM log b WHERE b.line < a.line)) FROM log a", 9999, 2 * log.bytes()),
        ("SELECT count(*) FROM log a JOIN log b USING (json) WHERE a.line <> b.line", 2000, 4 * log.bytes()),
    ] {
        let database = open(std::slice::from_ref(&store));
        log.read_bytes.store(0, Ordering::Relaxed);
        assert_eq!(answer(&database, query), [[Value::Integer(expected)]], "{query}");
        let read_bytes = log.read_bytes.load(Ordering::Relaxed);
        assert!(read_bytes <= most_bytes, "{query} read {read_bytes} bytes");
    }
}

#[test]
fn each_log_is_under_its_own_name_and_nothing_can_be_written() {
    let database = open(&[log_store("events", metered("[1]\n")), log_store("Events", metered("\n[2]\n"))]);
    let lines = "SELECT a.line, b.line, c.line FROM main.log a, events.log b, firefly_Events.log c";
    assert_eq!(answer(&database, lines), [[1, 1, 2].map(Value::Integer)]);
    for write in ["DELETE FROM log", "DROP TABLE events.log", "CREATE TABLE t (x)", "DELETE FROM sqlite_schema"] {
        database.execute(write, []).unwrap_err();
    }
}

#[test]
fn a_database_cannot_read_the_log_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    let schema = "PRAGMA writable_schema = ON;
        INSERT INTO sqlite_schema VALUES ('table', 'spy', 'spy', 0, 'CREATE VIRTUAL TABLE spy USING jsonl_0')";
    Connection::open(&path).unwrap().execute_batch(schema).unwrap();
    let database = open(&[log_store("events", metered("[1]\n")), store("cards", sqlite::in_file(&path).unwrap())]);
    let error = database.prepare("SELECT * FROM spy").unwrap_err();
    assert!(error.to_string().contains("cannot read another store"), "{error}");
}

#[test]
fn a_filled_table_leaves_out_a_half_written_line_and_counts_bad_ones() {
    let (database, counts, _folder) = filled(b"\0\0\0[0]\n[1]\r\n\nbad\n{\"a\":").unwrap();
    assert_eq!(answer(&database, "SELECT * FROM log"), [[Value::Integer(2), Value::Text("[1]".into())]]);
    assert_eq!(counts, LineCounts { lines: 3, bad_lines: 2, first_bad_lines: vec![1, 4] });
}

#[test]
fn a_log_that_would_fill_an_empty_table_by_mistake_is_refused() {
    assert!(filled(b"{}\r{}\r").unwrap_err().to_string().contains("carriage return"));
    assert!(filled(b"{\0}\0\n\0").unwrap_err().to_string().contains("without a byte-order mark"));
}
