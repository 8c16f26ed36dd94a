//! Stores of files, as the operator meets them.

use lantern_tests::Lab;
use serde_json::{Value, json};

use super::fixtures::*;

const POLICY: &str = "
    [stores.workers]\npath = 'results/*/result.json'
    [stores.router]\npath = 'router.log'
    [stores.events]\npath = 'events.log'\nformat = 'jsonl'
    [stores.cards]\npath = 'cards.db'\nwritable = 't.note'";

fn lab() -> Lab {
    let lab = Lab::with_agent(POLICY);
    lab.agent.write("results/amber/result.json", "{\n  \"id\": 1,\n  \"status\": \"ok\"\n}");
    lab.agent.write("results/birch/result.json", r#"[{"id": 2, "status": "cut \ud83d"}, {"id": 3, "status": "late"}]"#);
    lab.agent.write("results/birch/token.json", "\"hunter2\"");
    lab.agent.write("results/cedar/result.json", "{\"id\": 4, \"sta");
    lab.agent.write("router.log.1", "GET /a\n");
    lab.agent.write("router.log", "GET /b\n");
    lab.agent.write("events.log.1", "{\"id\": 1}\n");
    lab.agent.write("events.log", "\0\0\0\0\0{\"id\": 2}\n");
    execute(
        &lab.agent.path("cards.db"),
        "CREATE TABLE t (id INTEGER PRIMARY KEY, note); INSERT INTO t (id) VALUES (1), (2)",
    );
    lab
}

fn names(snapshot: &Value) -> Vec<&str> {
    snapshot["files"].as_array().unwrap().iter().map(|file| text(&file["name"])).collect()
}

#[test]
fn an_audit_and_its_program_read_a_glob_and_rotated_logs() {
    let lab = lab();
    lab.job(
        "look",
        r#"kind = 'audit'
        snapshot = ['firefly/workers', 'firefly/router', 'firefly/events']
        run = ['sh', '-c', 'cat $LANTERN_SNAPSHOT_ROUTER; cd $LANTERN_SNAPSHOT && find . -type f | sort']
        [queries]
        workers = "SELECT file, line, json ->> 'status' AS status FROM log WHERE modified > 1e9"
        router = "WITH two(a, b) AS (SELECT * FROM router.log) SELECT * FROM two"
        events = "SELECT sum(json ->> 'id') AS ids FROM events.log""#,
    );
    lab.cli(&["check"]).ok();
    assert_eq!(lab.agent.json(&["check"])["warnings"], json!([]));
    let run = lab.run("look");
    assert_ended(&run, "succeeded", "in firefly/workers, 1 bad line left out, at line 1 of cedar/result.json");
    let queries = json!({
        "workers": [
            { "file": "amber/result.json", "line": 1, "status": "ok" },
            { "file": "birch/result.json", "line": 1, "status": "cut \u{FFFD}" },
            { "file": "birch/result.json", "line": 2, "status": "late" },
        ],
        "router": [{ "a": 1, "b": "GET /a" }, { "a": 1, "b": "GET /b" }],
        "events": [{ "ids": 3 }],
    });
    assert_eq!(run["result"]["queries"], queries);
    let log = lab.cli(&["logs", text(&run["id"])]).text();
    assert_eq!(log.trim(), "GET /a\nGET /b\n./amber/result.json\n./birch/result.json\n./cedar/result.json");

    let workers = &run["result"]["snapshots"][0];
    assert_eq!(names(workers), ["amber/result.json", "birch/result.json", "cedar/result.json"]);
    let modified =
        std::os::unix::fs::MetadataExt::mtime(&lab.agent.path("results/cedar/result.json").metadata().unwrap());
    let last = json!({ "name": "cedar/result.json", "bytes": 14, "modified": modified, "bad_lines": 1 });
    assert_eq!(workers["files"][2], last);
    assert_eq!(lab.json(&["snapshots"])[2]["files"], workers["files"]);
    let asked = lab.cli(&["sql", text(&workers["digest"]), "SELECT max(file) FROM log"]).ok();
    asked.says("birch/result.json").says("1 bad line left out");
    lab.cli(&["export", text(&workers["digest"]), "--out", "workers.tar"]).ok();
    lab.cli(&["backup", lab.root().join("backup").to_str().unwrap()]).ok();
    assert_eq!(holding(&lab, "hunter2"), 0);

    assert!(holding(&lab, "cedar/") > 0);
    lab.cli(&["purge", text(&run["id"])]).ok();
    assert_eq!(holding(&lab, "cedar/"), 0);
    lab.cli(&["verify"]).ok();
}

/// How many of the bench's files hold these bytes.
fn holding(lab: &Lab, words: &str) -> usize {
    crate::routines::piper::files_holding(lab.bench.home(), words).len()
}

#[test]
fn each_kind_can_be_attached_to_a_write_back_and_none_written() {
    let lab = lab();
    let head = "kind = 'writeback'\nagent = 'firefly'";
    let update = "UPDATE t SET note =
        (SELECT file || ' ' || (json ->> 'status') FROM workers.log WHERE json ->> 'id' = id) || ', ' ||
        (SELECT file FROM events.log WHERE json ->> 'id' = id) || ', ' || (SELECT text FROM router.log WHERE rowid = id)";
    lab.job(
        "note",
        &format!("{head}\nstore = 'cards'\nattach = ['workers', 'router', 'events']\nsql = ['''{update}''']"),
    );
    lab.cli(&["check"]).ok();
    lab.cli(&["run", "note", "--dry-run"]).ok().says("would change 2 rows");
    let run = lab.run("note");
    assert_ended(&run, "succeeded", "in workers, 1 bad line left out, at line 1 of cedar/result.json");
    assert_eq!(run["result"]["bad_lines"], json!({ "workers": 1 }));
    assert_eq!(
        crate::routines::piper::column(&lab.agent, "cards.db", "SELECT note FROM t"),
        "'amber/result.json ok, events.log.1, GET /a' 'birch/result.json cut \u{FFFD}, events.log, GET /b'"
    );
    lab.job("write", &format!("{head}\nstore = 'workers'\nsql = ['UPDATE log SET json = 1']"));
    assert_ended(&lab.run("write"), "failed", "can be attached but not written");
}

#[test]
fn a_large_folder_is_listed_whole_when_taken_and_in_part_afterwards() {
    let lab = Lab::with_agent("[stores.results]\npath = 'results'");
    lab.agent.cli(&["check"]).ok().says("results does not exist");
    std::fs::create_dir(lab.agent.path("results")).unwrap();
    lab.agent.cli(&["check"]).ok().says("no file matches");
    for number in 0..1200 {
        std::fs::write(lab.agent.path(&format!("results/{number:04}.json")), "{}").unwrap();
    }
    lab.agent.write("results/README.txt", "");
    lab.agent.cli(&["check"]).ok().says("text files too, which are left out");
    let taken = lab.json(&["snapshot", "firefly/results"]);
    assert_eq!((names(&taken).len(), &taken["lines"]), (1200, &json!(1200)));
    let listed = &lab.json(&["snapshots"])[0];
    assert_eq!((&names(listed)[..], &listed["file_count"]), (&names(&taken)[200..], &json!(1200)));
}

fn places(lab: &Lab, source: &str) -> Value {
    lab.json(&["sql", source, "SELECT group_concat(file || ':' || line, ' ') AS places FROM log"])["rows"][0]["places"]
        .clone()
}

#[test]
fn a_part_that_repeats_the_log_is_a_copy_only_if_its_lines_could_not_recur() {
    let lab = Lab::with_agent("[stores.nightly]\npath = 'n.log'");
    let routine = "started\nfound 0 items\n";
    let timed = "03:30 started\n03:31 found 0 items\n";
    for (lines, expected) in [(routine, "n.log.1:1 n.log.1:2 n.log:1 n.log:2"), (timed, "n.log:1 n.log:2")] {
        let log = lab.agent.write("n.log", "");
        lab.agent.write("n.log.1", lines);
        std::fs::write(log, lines).unwrap();
        assert_eq!(places(&lab, "firefly/nightly"), expected);
    }
}

#[test]
fn the_same_text_reads_with_the_files_and_the_format_of_the_store_that_was_asked() {
    let lab = Lab::with_agent("[stores.plain]\npath = 'a.log'\n[stores.events]\npath = 'b.jsonl'");
    lab.agent.write("a.log", "[1]\nbad\n");
    lab.agent.write("b.jsonl", "[1]\nbad\n");
    for (store, expected) in [("firefly/plain", "a.log:1 a.log:2"), ("firefly/events", "b.jsonl:1")] {
        let snapshot = lab.json(&["snapshot", store]);
        assert_eq!(places(&lab, text(&snapshot["digest"])), expected);
    }
    let plain = lab.json(&["snapshot", "firefly/plain"]);
    assert_eq!(places(&lab, text(&plain["digest"])), "a.log:1 a.log:2");
    std::fs::rename(lab.agent.path("a.log"), lab.agent.path("a.log.1")).unwrap();
    assert_eq!(places(&lab, "firefly/plain"), "a.log.1:1 a.log.1:2");
}
