//! `lantern sql`, the SQL that the bench knows, and its extensions.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use lantern_tests::{Background, Lab};
use serde_json::{Value, json};

use super::fixtures::*;

const MEMORIES: &str = "CREATE TABLE memories (id INTEGER PRIMARY KEY, text, created);
    INSERT INTO memories VALUES (1, 'timeout after 30s', '2026-10-12 05:30'), (2, '=1+1', NULL), (7, 'a \"b\",\nc', NULL);
    CREATE VIEW middle AS SELECT median(id) AS id, \"a string\" AS note FROM memories";

fn rows(lab: &Lab, arguments: &[&str]) -> Value {
    lab.json(&[&["sql"], arguments].concat())["rows"].take()
}

#[test]
fn a_question_reads_fresh_and_kept_snapshots_each_in_its_stores_zone() {
    let lab = lab_with_cards(MEMORIES);
    lab.agent.write("agent.toml", "[stores.cards]\npath = 'cards.db'\ntimezone = 'Europe/Berlin'");
    let count = "SELECT count(*) AS n, max(instant(created)) AS at FROM memories";
    let first = lab.json(&["sql", "firefly/cards", count]);
    assert_eq!(first["rows"], json!([{ "n": 3, "at": 1_791_775_800 }]));
    assert_eq!(first["snapshots"][0]["store"], "firefly/cards");
    let digest = &text(&first["snapshots"][0]["digest"])[..8];

    execute(&lab.agent.path("cards.db"), "DELETE FROM memories WHERE id = 2");
    let gone = "SELECT id FROM firefly_cards.memories EXCEPT SELECT id FROM cards.memories";
    assert_eq!(rows(&lab, &["firefly/cards", digest, gone]), json!([{ "id": 2 }]));
    assert_eq!(rows(&lab, &[digest, "SELECT * FROM middle"]), json!([{ "id": 2.0, "note": "a string" }]));
    let period = ["--since", "2026-10-12T03:30Z", "SELECT :since AS s"];
    assert_eq!(rows(&lab, &period), json!([{ "s": 1_791_775_800 }]));

    lab.agent.kill();
    lab.wait_online("firefly", false);
    lab.cli(&["sql", "firefly/cards", count]).exits(3);
    assert_eq!(lab.json(&["sql", digest, count]), first);
    lab.cli(&["sql", digest, "SELECT id FROM memories WHERE 0"]).ok().says("0 rows from firefly/cards as of");
}

#[test]
fn a_local_file_is_a_table_and_csv_keeps_text_as_text() {
    let lab = lab_with_cards(MEMORIES);
    std::fs::write(lab.root().join("my labels.csv"), "\u{feff}id;weight\r\n2;0,5\r\n7;2\r\n").unwrap();
    let joined = "SELECT text, weight, created FROM memories JOIN labels USING (id) ORDER BY id";
    let csv = lab.cli(&["sql", "firefly/cards", joined, "--table", "labels=my labels.csv", "--csv"]).ok().text();
    assert_eq!(csv, "\u{feff}\"text\",\"weight\",\"created\"\n\"'=1+1\",0.5,\"\"\n\"a \"\"b\"\",\nc\",2,\"\"\n");
    let many = lab.cli(&["sql", "SELECT value, hex(zeroblob(20)) FROM generate_series(1, 30000)", "--csv"]).ok().text();
    assert_eq!(many.lines().count(), 30_001);

    std::fs::write(lab.root().join("bad.csv"), "a,b\n1,2\n1,2,3\n").unwrap();
    let bad = lab.cli(&["sql", "SELECT * FROM t", "--table", "t=bad.csv"]).exits(2).says("line 3");
    assert!(bad.stderr.contains(" bad.csv"), "{bad}");
    lab.cli(&["sql", "SELECT * FROM t", "--table", "t=none.csv"]).exits(2).says("cannot read none.csv");
}

#[test]
fn a_question_is_held_to_an_audits_guards_and_switches_and_a_mistake_is_named() {
    let lab = lab_with_cards(MEMORIES);
    let ask = |text: &str| lab.cli(&["sql", "firefly/cards", text]);
    let stray = lab.root().join("stray.db");
    let vacuum = format!("VACUUM INTO '{}'", stray.display());
    for text in ["DELETE FROM memories", &vacuum, "CREATE TEMP TABLE t (x)", "SELECT 1; SELECT 2"] {
        ask(text).exits(2);
    }
    assert!(!stray.exists());
    ask("SELECT txet FROM memories").exits(2).says("no such column: txet; the nearest are text, ");
    ask("SELECT \"txet\" FROM memories").exits(2).says("the nearest are text, ");
    ask("SELECT * FROM memory").exits(2).says("the nearest are memories, ");
    lab.cli(&["sql", "cards", "SELECT 1"]).exits(2).says("AGENT/STORE");
    lab.cli(&["sql", "firefly/cards"]).exits(2).says("is not SQL");
    let late = ask("SELECT instant(iif(id = 7, '10/12/2026', created)) FROM memories").exits(1).says("10/12/2026");
    assert_eq!(late.text(), "");

    lab.agent.cli(&["off"]).ok();
    ask("SELECT 1").exits(1).says("master switch");
    lab.agent.cli(&["on"]).ok();
    lab.agent.configure("[off_switches]\n'*' = 'all.switch'");
    lab.agent.write("all.switch", "off");
    ask("SELECT 1").exits(1).says("all.switch");
}

#[test]
fn check_and_a_run_know_the_shells_functions_on_both_machines() {
    let lab = lab_with_cards(MEMORIES);
    lab.agent.write("agent.toml", "[stores.cards]\npath = 'cards.db'\nwritable = ['memories.created']");
    let value = r"(SELECT median(value) + sqrt(4) FROM generate_series(1, 5) WHERE 'x1' REGEXP '^x\d')";
    lab.job("read", &audit(&format!("queries.it = '''SELECT {value} AS x, id FROM middle'''")));
    let update = format!("sql = ['''UPDATE memories SET created = {value} WHERE id = 2''']");
    lab.job("write", &format!("kind = 'writeback'\nagent = 'firefly'\nstore = 'cards'\n{update}"));
    assert_eq!(lab.json(&["check"]), json!({ "errors": [], "warnings": [] }));
    assert_eq!(lab.run("read")["result"]["queries"]["it"], json!([{ "x": 5.0, "id": 2.0 }]));

    let copy = lab.root().join("copy.db");
    let rehearsal = lab.json(&["run", "write", "--dry-run", "--keep-copy"]);
    lab.cli(&["file", text(&rehearsal["id"]), "rehearsal.db", "--out", "copy.db"]).ok();
    let written = "SELECT count(*) FROM memories WHERE created = 5";
    assert_eq!([number(&copy, written), number(&lab.agent.path("cards.db"), written)], [1, 0]);
    lab.cli(&["run", "read", "--dry-run", "--keep-copy"]).exits(2).says("write-back");
    assert_eq!(lab.json(&["run", "write", "--dry-run"])["files"], json!([]));
    assert_eq!(lab.run("write")["result"]["changed"], 1);
}

#[test]
fn the_benchs_extensions_let_sql_query_a_vector_index() {
    let Some(library) = std::env::var_os("LANTERN_TEST_VEC0") else {
        assert!(std::env::var_os("LANTERN_TEST_ALL").is_none(), "LANTERN_TEST_ALL needs LANTERN_TEST_VEC0");
        let _ = writeln!(std::io::stderr(), "LANTERN_TEST_VEC0 does not name sqlite-vec, so a test is left out");
        return;
    };
    let lab = lab_with_cards(MEMORIES);
    let installed = lab.bench.write("vec0.so", std::fs::read(library).unwrap());
    std::fs::set_permissions(&installed, std::fs::Permissions::from_mode(0o755)).unwrap();
    let mut application = Command::new("sqlite3");
    application.arg(lab.agent.path("cards.db")).arg(format!(".load {}", installed.display())).arg(
        "CREATE VIRTUAL TABLE near USING vec0(embedding float[2]);
         INSERT INTO near (rowid, embedding) VALUES (1, '[0, 1]'), (7, '[1, 0]')",
    );
    Background::spawn(application).finish().ok();
    let nearest = "SELECT rowid AS id FROM near WHERE embedding MATCH '[1, 0.1]' AND k = 1";
    lab.job("near", &audit(&format!("queries.it = \"{nearest}\"")));
    let advice =
        "no such module: vec0; if it comes from an SQLite extension, list that in `extensions` in lantern.toml";
    assert_ended(&lab.run("near"), "failed", advice);
    lab.cli(&["check"]).exits(2).says(advice);

    let settings = lab.bench.read("lantern.toml");
    let list = |path: &str| lab.bench.write("lantern.toml", format!("extensions = ['{path}']\n{settings}"));
    list("vec0");
    assert_eq!(lab.json(&["check"]), json!({ "errors": [], "warnings": [] }));
    assert_eq!(lab.run("near")["result"]["queries"]["it"], json!([{ "id": 7 }]));
    assert_eq!(rows(&lab, &["firefly/cards", nearest]), json!([{ "id": 7 }]));
    lab.cli(&["sql", &format!("SELECT load_extension('{}')", installed.display())]).exits(1).says("not authorized");

    list("missing.so");
    lab.cli(&["check"]).exits(2).says("missing.so of lantern.toml: it does not exist");
    lab.bench.write("runs/sent.1/out/vec0.so", std::fs::read(&installed).unwrap());
    list("runs/sent.1/out/vec0.so");
    assert_ended(&lab.run("near"), "failed", "an agent may have sent");
}

/// The answers are those of the shell of SQLite 3.53, but for the named class, which it lacks.
#[test]
fn a_set_in_a_pattern_reads_as_in_the_shell() {
    let lab = Lab::with_agent("");
    for (text, pattern, matches) in [
        ("[", "[[]", 1),
        ("a[b", "^[^[]*$", 0),
        ("]", "^[][]$", 1),
        ("&", "[a&&b]", 1),
        ("~", "[~~]", 1),
        ("-", "[+--]", 1),
        ("aa", "^a{,3}$", 1),
        ("aaaa", "^a{,3}$", 0),
        ("[7]", r"^\[[0-9]\]$", 1),
        ("a7", "^[[:alpha:]0-9]+$", 1),
    ] {
        let query = format!("SELECT '{text}' REGEXP '{pattern}' AS matches");
        assert_eq!(lab.json(&["sql", &query])["rows"][0]["matches"], matches, "{query}");
    }
}
