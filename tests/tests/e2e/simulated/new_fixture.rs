//! Making a set of fixtures with the real programs, for when a stored format changes.

use std::path::{Path, PathBuf};

use lantern_tests::Lab;
use serde_json::json;

/// What is kept of the two homes. Keys and certificates are not.
pub const KEPT: [&str; 10] = [
    "bench/ledger.db",
    "bench/jobs",
    "bench/runs",
    "bench/snapshots",
    "firefly/agent.toml",
    "firefly/journal.db",
    "firefly/backups",
    "firefly/writebacks",
    "firefly/card.json",
    "firefly/cards.db",
];
pub const FLAG_BEFORE: &str = "{\r\n  \"mode\": \"on\", \"limit\": 1.50\r\n}";
pub const ROWS_BEFORE: [&str; 3] = ["helped", "", "none"];

const POLICY: &str = r#"keep_backups = "36500d"
[stores.cards]
path = "cards.db"
writable = ["lookups.outcome"]
[commands.greet]
argv = ["sh", "-c", "echo hello; exit 3"]
[flags.card]
file = "card.json"
key = "mode"
values = ["on", "off"]
"#;

const JOBS: [(&str, &str); 4] = [
    ("greet", "kind = 'command'\nagent = 'firefly'\ncommand = 'greet'\n"),
    ("count", "kind = 'audit'\nsnapshot = ['firefly/cards']\n[queries]\nall = 'SELECT count(*) AS n FROM lookups'\n"),
    (
        "label",
        "kind = 'writeback'\nagent = 'firefly'\nstore = 'cards'\nsql = [\"UPDATE lookups SET outcome = 'hurt' WHERE id > 1\"]\n",
    ),
    ("later", "kind = 'command'\nargv = ['true']\nat = 2200-01-01T00:00:00Z\n"),
];

pub fn sets_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures")
}

pub fn copy(from: &Path, to: &Path) {
    if from.is_dir() {
        from.read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name())
            .for_each(|name| copy(&from.join(&name), &to.join(&name)));
    } else {
        std::fs::create_dir_all(to.parent().unwrap()).unwrap();
        std::fs::write(to, std::fs::read(from).unwrap_or_else(|error| panic!("{}: {error}", from.display()))).unwrap();
    }
}

#[test]
#[ignore = "it adds a set to tests/fixtures; see docs/testing.md"]
fn make_the_next_set() {
    let lab = Lab::new();
    lab.bench.set_env("SUDO_USER", "operator");
    lab.agent.write("agent.toml", POLICY);
    lab.agent.write("card.json", FLAG_BEFORE);
    let store = rusqlite::Connection::open(lab.agent.path("cards.db")).unwrap();
    store.execute_batch("CREATE TABLE lookups (id INTEGER PRIMARY KEY, outcome TEXT)").unwrap();
    for outcome in ROWS_BEFORE {
        store.execute("INSERT INTO lookups (outcome) VALUES (nullif(?1, ''))", [outcome]).unwrap();
    }
    JOBS.iter().for_each(|(name, toml)| lab.job(name, toml));
    lab.start();

    let states = ["greet", "count", "label"].map(|job| lab.run(job)["state"].clone());
    assert_eq!(states, ["failed", "succeeded", "succeeded"]);
    lab.json(&["flag", "set", "firefly/card", "off", "--reason", "an experiment"]);
    lab.json(&["pause", "later"]);
    let [runs, changes, snapshots] = ["runs", "changes", "snapshots"].map(|list| lab.json(&[list]));
    lab.json(&["export", snapshots[0]["digest"].as_str().unwrap(), "--out", "exported.db"]);
    assert!(lab.agent.stop().success() && lab.bench.stop().success());

    let set = (1..).map(|number| sets_folder().join(number.to_string())).find(|set| !set.exists()).unwrap();
    for database in ["bench/ledger.db", "firefly/journal.db"] {
        // The file alone must hold everything.
        rusqlite::Connection::open(lab.root().join(database))
            .unwrap()
            .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
            .unwrap();
    }
    KEPT.iter().for_each(|kept| copy(&lab.root().join(kept), &set.join(kept)));
    let exported = blake3::hash(&std::fs::read(lab.root().join("exported.db")).unwrap()).to_string();
    let told = json!({ "root": lab.root(), "runs": runs, "changes": changes, "snapshots": snapshots, "exported": exported, "verify": lab.json(&["verify"]) });
    std::fs::write(set.join("told.json"), format!("{told:#}\n")).unwrap();
}
