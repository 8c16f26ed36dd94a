//! Homes that earlier programs left with work under way: frozen readouts, runs and a revert still to come, and changes
//! that stand. Each set in `tests/fixtures/under-way` must carry on.

use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use lantern_tests::{Lab, wait_for};
use rusqlite::Connection;
use serde_json::{Value, json};

use super::formats::restore;
use super::new_fixture::{copy, sets_folder};

const KEPT: [&str; 10] = [
    "bench/ledger.db",
    "bench/jobs",
    "bench/sealed",
    "bench/runs",
    "bench/snapshots",
    "firefly/agent.toml",
    "firefly/journal.db",
    "firefly/backups",
    "firefly/writebacks",
    "firefly/app",
];
const POLICY: &str = r#"keep_backups = "36500d"
[stores.notes]
path = "app/notes.db"
writable = ["notes.gone"]
[stores.events]
path = "app/events.jsonl"
[commands.greet]
argv = ["echo", "hello"]
[flags.stage]
file = "app/reason.env"
key = "STAGE"
values = ["0", "1"]
[files.reason]
path = "app/reason.txt"
restart = "reason"
[services.reason]
restart = ["true"]
"#;
const ENV_BEFORE: &str = "export STAGE='0' # trial\n";
const NOTES: &str = "CREATE TABLE notes (text, gone); INSERT INTO notes VALUES ('a', 10), ('b', 20), ('c', 30)";
const EVENTS: &str = "{\"kind\": \"turn\"}\r\nnot json\n\n{\"kind\": \"é\"}\n";
const READOUT: &str =
    "kind = 'readout'\nsnapshot = ['firefly/notes']\nfrozen = ['sealed/PREREG.md']\nrun = ['sh', 'sealed/ask']
expect_rows = 4\nstatistic = 'rate'\nseries = 'recall'\n";
/// Long enough to stop both programs first.
const SOON: SignedDuration = SignedDuration::from_secs(45);

fn folder() -> PathBuf {
    sets_folder().join("under-way")
}

fn started() -> impl Iterator<Item = (Lab, Value)> {
    let sets: Vec<PathBuf> = folder().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!sets.is_empty());
    sets.into_iter().map(|set| {
        let (lab, told) = restore(&set, &KEPT);
        lab.start();
        (lab, told)
    })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn pending_runs_fire_a_freeze_holds_and_a_timer_ends() {
    for (lab, told) in started() {
        for job in ["once", "follower", "delayed"] {
            lab.wait_runs(job, "to succeed", |runs| runs.len() == 1 && runs[0]["state"] == "succeeded");
        }
        assert_eq!(lab.runs("delayed")[0]["result"]["estimate"], 0.75);
        assert_eq!(lab.json(&["show", text(&told["trial"]["id"])])["result"], told["trial"]["result"]);
        assert_eq!(lab.json(&["scores"])[0]["history"][0]["job"], "trial");
        wait_for("the timed revert", || lab.agent.read("app/reason.env") == ENV_BEFORE);

        lab.bench.write("sealed/PREREG.md", "another plan");
        assert_eq!(lab.run("trial")["state"], "void");
        lab.cli(&["verify"]).ok();
    }
}

#[test]
fn a_log_exports_the_same_bytes_and_an_install_and_a_write_back_with_no_key_are_undone() {
    for (lab, told) in started() {
        lab.cli(&["export", text(&told["log"]), "--out", "out"]).ok();
        assert_eq!(blake3::hash(&std::fs::read(lab.root().join("out")).unwrap()).to_string(), told["exported"]);
        assert_eq!(lab.run("events")["result"]["queries"], told["events"]);

        lab.json(&["undo", text(&told["install"])]);
        assert_eq!(lab.agent.read("app/reason.txt"), "first\n");
        let notes = Connection::open(lab.agent.path("app/notes.db")).unwrap();
        notes.execute_batch("DELETE FROM notes WHERE text = 'a'; VACUUM").unwrap();
        lab.cli(&["undo", text(&told["writeback"])]).ok().says("restored 2 of 3");
        let gone: String = notes.query_row("SELECT group_concat(gone) FROM notes", [], |row| row.get(0)).unwrap();
        assert_eq!(gone, "20,30");
    }
}

#[test]
#[ignore = "it adds a set to tests/fixtures/under-way; see docs/testing.md"]
fn make_the_next_set_under_way() {
    let lab = Lab::new();
    lab.bench.set_env("SUDO_USER", "operator");
    lab.agent.write("agent.toml", POLICY);
    lab.agent.write("app/reason.env", ENV_BEFORE);
    lab.agent.write("app/reason.txt", "first\n");
    lab.agent.write("app/events.jsonl", EVENTS);
    Connection::open(lab.agent.path("app/notes.db")).unwrap().execute_batch(NOTES).unwrap();
    lab.bench.write("sealed/PREREG.md", "the plan");
    lab.bench.write("sealed/ask", "printf 'item,correct\\n1,1\\n2,1\\n3,1\\n4,0\\n' > \"$LANTERN_OUT/rows.csv\"\n");
    let greet = "kind = 'command'\nagent = 'firefly'\ncommand = 'greet'\n";
    lab.job("once", &format!("{greet}at = {}\n", Timestamp::now() + SOON));
    lab.job("follower", &format!("{greet}after = {{ change = 'firefly/reason', delay = '{}s' }}\n", SOON.as_secs()));
    lab.job("trial", READOUT);
    lab.job("delayed", &format!("{READOUT}after = {{ job = 'trial', delay = '{}s' }}\n", SOON.as_secs()));
    lab.job("events", "kind = 'audit'\nsnapshot = ['firefly/events']\n[queries]\nall = 'SELECT * FROM log'\n");
    lab.job("retire", "kind = 'writeback'\nagent = 'firefly'\nstore = 'notes'\nsql = 'UPDATE notes SET gone = 1'\n");
    lab.start();

    lab.json(&["freeze", "trial"]);
    lab.json(&["freeze", "delayed"]);
    let trial = lab.run("trial");
    let events = lab.run("events")["result"]["queries"].clone();
    let log = lab.json(&["snapshot", "firefly/events", "--out", "exported"])["digest"].clone();
    let writeback = lab.run("retire")["result"]["change"].clone();
    lab.bench.write("second.txt", "second\n");
    let install = lab.json(&["install", "firefly/reason", "bench/second.txt"])["id"].clone();
    lab.json(&["flag", "set", "firefly/stage", "1", "--for", &format!("{}s", SOON.as_secs())]);
    assert!(["once", "follower", "delayed"].iter().all(|job| lab.runs(job).is_empty()));
    assert!(lab.agent.stop().success() && lab.bench.stop().success());

    for database in ["bench/ledger.db", "firefly/journal.db"] {
        Connection::open(lab.root().join(database)).unwrap().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    }
    let set = (1..).map(|number| folder().join(number.to_string())).find(|set| !set.exists()).unwrap();
    KEPT.iter().for_each(|kept| copy(&lab.root().join(kept), &set.join(kept)));
    let exported = blake3::hash(&std::fs::read(lab.root().join("exported")).unwrap()).to_string();
    let told = json!({
        "root": lab.root(), "verify": lab.json(&["verify"]), "trial": trial, "events": events, "log": log,
        "exported": exported, "writeback": writeback, "install": install,
    });
    std::fs::write(set.join("told.json"), format!("{told:#}\n")).unwrap();
}
