//! Queries, checks, samples and programs over snapshots.

use lantern_tests::{BusyWriter, JournalMode, Lab};
use rusqlite::Connection;
use serde_json::{Value, json};

use super::fixtures::*;

const MEMORIES: &str = "CREATE TABLE memories (id INTEGER PRIMARY KEY, text); CREATE TABLE cites (id, memory);
    WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 500)
    INSERT INTO memories SELECT i, 'memory ' || i FROM n;
    INSERT INTO cites VALUES (1, 10), (2, 900), (3, 901);";

#[test]
fn a_scheduled_audit_reads_a_fresh_snapshot_of_a_live_store_each_time() {
    let lab = lab_with_cards("");
    let writer = BusyWriter::start(&lab.agent.path("cards.db"), JournalMode::Wal);
    let keys = format!("every = '400ms'\nqueries.n = 'SELECT * FROM tally'\nchecks.torn = \"{}\"", BusyWriter::TORN);
    lab.job("live", &audit(&keys));
    let count = |run: &Value| run["result"]["queries"]["n"][0]["transfers"].as_i64().unwrap();
    let runs = lab.wait_runs("live", "two different counts", |runs| {
        in_state(runs, "succeeded").windows(2).any(|pair| count(pair[1]) > count(pair[0]))
    });
    writer.stop();
    assert!(in_state(&runs, "failed").is_empty(), "{runs:#?}");
    for run in in_state(&runs, "succeeded") {
        let snapshot = &run["result"]["snapshots"][0];
        assert_eq!(run["result"]["checks"]["torn"], json!({ "violations": 0, "rows": [] }));
        assert!(snapshot["store"] == "firefly/cards" && time(&snapshot["taken_at"]) >= time(&run["scheduled_at"]));
        lab.cli(&["export", text(&snapshot["digest"]), "--out", "copy.db"]).ok();
        assert_eq!(number(&lab.root().join("copy.db"), "SELECT transfers FROM tally"), count(run));
    }
}

#[test]
fn each_row_of_a_check_is_a_violation_that_fails_the_run() {
    let lab = lab_with_cards(MEMORIES);
    let keys = "[queries]\ntypes = \"SELECT 1 AS i, 0.5 AS r, 'é<b>' AS t, NULL AS n, x'00ff' AS b\"
        [checks]\ndangling = 'SELECT id FROM cites WHERE memory NOT IN (SELECT id FROM memories)'";
    lab.job("insights", &audit(keys));
    let run = lab.run("insights");
    assert_ended(&run, "failed", "dangling");
    assert_eq!(run["result"]["checks"]["dangling"], json!({ "violations": 2, "rows": [{ "id": 2 }, { "id": 3 }] }));
    assert_eq!(
        run["result"]["queries"]["types"],
        json!([{ "i": 1, "r": 0.5, "t": "é<b>", "n": null, "b": "x'00ff'" }])
    );
    lab.cli(&["show", text(&run["id"])]).says("dangling").says("firefly/cards").says("é<b>");
}

#[test]
fn the_same_seed_and_data_give_the_same_sample() {
    let lab = lab_with_cards(MEMORIES);
    let sample = |name, rest, size, seed| {
        format!("[samples.{name}]\nsql = 'SELECT id, text FROM memories {rest}'\nsize = {size}\nseed = {seed}\n")
    };
    let tables = [("a", "", 20, 7), ("b", "", 20, 8), ("few", "WHERE id < 4", 20, 7), ("none", "WHERE 0", 20, 7)];
    lab.job("draw", &audit(&tables.map(|(name, rest, size, seed)| sample(name, rest, size, seed)).concat()));
    let samples = lab.run("draw")["result"]["samples"].take();
    let ids = |name: &str| -> std::collections::BTreeSet<i64> {
        samples[name]["rows"].as_array().unwrap().iter().map(|row| row["id"].as_i64().unwrap()).collect()
    };
    assert_eq!(["a", "few", "none"].map(|name| samples[name]["population"].as_i64().unwrap()), [500, 3, 0]);
    assert_eq!(["a", "few", "none"].map(|name| ids(name).len()), [20, 3, 0]);
    assert!(ids("a") != ids("b") && ids("a").last().unwrap() > &250);
    execute(&lab.agent.path("cards.db"), "CREATE INDEX by_text ON memories (text); VACUUM");
    assert_eq!(lab.run("draw")["result"]["samples"], samples);
}

#[test]
fn several_stores_are_reachable_by_name_each_with_its_zone() {
    let lab = lab_with_cards("CREATE TABLE t (at); INSERT INTO t VALUES ('2026-10-12 03:30')");
    lab.agent.configure("[stores.work]\npath = 'work.jsonl'\ntimezone = 'America/Los_Angeles'");
    lab.agent.write("work.jsonl", "{\"at\": \"2026-10-11 20:30\"}\n");
    lab.job(
        "join",
        "kind = 'audit'\nsnapshot = ['firefly/cards', 'firefly/work']\ntimezone = 'Asia/Tokyo'
         queries.met = '''SELECT instant(a.at) AS at FROM main.t a, cards.t b, work.log
             WHERE instant(b.at) = instant(json ->> 'at', 'work')'''",
    );
    let result = lab.run("join")["result"].take();
    assert_eq!(result["queries"]["met"], json!([{ "at": 1_791_775_800 }]));
    assert_eq!([&result["snapshots"][0]["store"], &result["snapshots"][1]["store"]], ["firefly/cards", "firefly/work"]);
}

#[test]
fn instant_reads_every_known_case() {
    let lab = Lab::with_agent("");
    let store = Connection::open(lab.agent.path("cards.db")).unwrap();
    store.execute("CREATE TABLE t (stored)", []).unwrap();
    lab.job("read", &audit("queries.it = 'SELECT instant(stored) AS instant FROM t'"));
    for case in cases(include_str!("../../../../jobs/tests/cases/instants.jsonl")) {
        store.execute("REPLACE INTO t (rowid, stored) VALUES (1, ? ->> 'stored')", [case.to_string()]).unwrap();
        lab.agent.write("agent.toml", format!("[stores.cards]\npath = 'cards.db'\ntimezone = {}", case["timezone"]));
        let run = lab.run("read");
        if case["instant"] == "error" {
            assert_ended(&run, "failed", case["stored"].to_string().trim_matches('"'));
        } else {
            assert_eq!(run["result"]["queries"]["it"], json!([{ "instant": case["instant"] }]), "{case}");
        }
    }
}

#[test]
fn a_period_ends_at_the_scheduled_time_and_counts_calendar_days() {
    let lab = lab_with_cards("CREATE TABLE t (x)");
    // New York's clocks went forward on 8 March 2020.
    let monday = 1_583_755_200;
    for (job, key, since) in [
        ("days", "period = '7d'", monday - 167 * 3600),
        ("hours", "period = '168h'", monday - 168 * 3600),
        ("fixed", "since = '2020-01-01 00:00'", 1_577_854_800),
    ] {
        let keys = "cron = '0 8 * * MON'\ntimezone = 'America/New_York'\nqueries.p = 'SELECT :since AS s, :until AS u'";
        lab.job(job, &audit(&format!("{keys}\n{key}")));
        lab.cli(&["backfill", job, "--from", "2020-03-09 00:00", "--to", "2020-03-10 00:00"]).ok();
        let run = lab.wait_state(text(&lab.runs(job)[0]["id"]), "succeeded");
        assert_eq!(run["result"]["queries"]["p"], json!([{ "s": since, "u": monday }]), "{key}");
    }
}

#[test]
fn audit_sql_can_write_nothing_anywhere() {
    let lab = lab_with_cards(MEMORIES);
    let stray = lab.root().join("stray.db");
    let before = std::fs::read(lab.agent.path("cards.db")).unwrap();
    let statements = [
        "DELETE FROM memories RETURNING id".to_owned(),
        "SELECT 1; DROP TABLE memories".to_owned(),
        "CREATE TEMP TABLE scratch (x)".to_owned(),
        "PRAGMA query_only = off".to_owned(),
        format!("VACUUM INTO '{}'", stray.display()),
        format!("ATTACH '{}' AS stray", stray.display()),
    ];
    for (index, sql) in statements.iter().enumerate() {
        let job = format!("write-{index}");
        lab.job(&job, &audit(&format!("queries.writes = \"{sql}\"")));
        assert_ended(&lab.run(&job), "failed", "queries.writes");
    }
    assert!(!stray.exists() && std::fs::read(lab.agent.path("cards.db")).unwrap() == before);
}

#[test]
fn endless_sql_stops_at_the_timeout_or_a_cancel() {
    let lab = lab_with_cards("CREATE TABLE t (x)");
    let endless =
        "queries.all = 'WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n'";
    lab.job("timed", &audit(&format!("timeout = '700ms'\n{endless}")));
    lab.job("open", &audit(endless));
    let id = lab.detach("open");
    assert_eq!(lab.run("timed")["state"], "timed_out");
    lab.cli(&["cancel", &id]).ok();
    lab.wait_state(&id, "cancelled");
}

#[test]
fn a_mistake_in_sql_names_the_query_and_the_cause() {
    let lab = lab_with_cards(MEMORIES);
    lab.job("typo", &audit("queries.open = 'SELECT txet FROM memories'"));
    let run = lab.run("typo");
    assert_ended(&run, "failed", "queries.open");
    assert_ended(&run, "failed", "no such column: txet");
}

#[test]
fn a_program_gets_a_private_copy_of_the_first_store() {
    let lab = lab_with_cards(MEMORIES);
    lab.bench.script("extract", "cd /; cp $LANTERN_SNAPSHOT $OLDPWD/seen.db; echo spoilt > $LANTERN_SNAPSHOT");
    lab.job("extract", &audit("run = ['./extract']\nqueries.n = 'SELECT count(*) AS n FROM memories'"));
    lab.job("fails", &audit("run = ['sh', '-c', 'exit 4']"));
    for _ in 0..2 {
        assert_eq!(lab.run("extract")["result"]["queries"]["n"], json!([{ "n": 500 }]));
        assert_eq!(number(&lab.bench.path("seen.db"), "SELECT count(*) FROM memories"), 500);
    }
    let failed = lab.run("fails");
    assert_eq!([&failed["state"], &failed["exit_code"]], [&json!("failed"), &json!(4)]);
    assert_eq!(failed["result"]["snapshots"][0]["store"], "firefly/cards");
}

#[test]
fn an_audit_never_falls_back_on_an_older_snapshot() {
    let lab = lab_with_cards(MEMORIES);
    lab.job("count", &audit("queries.n = 'SELECT count(*) AS n FROM memories'"));
    assert_eq!(lab.run("count")["state"], "succeeded");
    lab.agent.remove("cards.db");
    let run = lab.run("count");
    assert_ended(&run, "failed", "cards.db");
    assert_eq!(run["result"]["queries"], Value::Null);
}
