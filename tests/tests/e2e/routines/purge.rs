//! `purge`: a run's figures stay, and no row of a store does.

use lantern_tests::Lab;
use serde_json::{Value, json};

use super::piper::{execute, files_holding, text};

const PRIVATE: &str = "zebra-crossing";
const SNAPSHOT: &str = "snapshot = ['firefly/memory']";

#[test]
fn a_purged_run_of_any_kind_leaves_its_figures_and_no_row_on_the_bench() {
    let lab = Lab::with_agent("[stores.memory]\npath = 'memory.db'\nwritable = ['notes.outcome']");
    let notes = format!(
        "CREATE TABLE notes (id INTEGER PRIMARY KEY, body, outcome); INSERT INTO notes VALUES (1, '{PRIVATE}', '{PRIVATE}')"
    );
    execute(&lab.agent, "memory.db", &notes);
    let jobs = [
        (
            "audit",
            "/queries/count/0/n",
            format!(
                "{SNAPSHOT}\n[queries]\ncount = 'SELECT count(*) AS n FROM notes'\nrow = 'SELECT * FROM notes'\n\
             [checks]\nall = 'SELECT * FROM notes'\n[samples.some]\nsql = 'SELECT * FROM notes'\nsize = 1"
            ),
        ),
        ("readout", "/rows", format!("{SNAPSHOT}\nsql = 'SELECT 1 AS correct, body FROM notes'")),
        (
            "report",
            "/families/0/repeats",
            format!(
                "{SNAPSHOT}\nperiod = '7d'\n\
             chances = \"SELECT id, 'L1' AS family, unixepoch() - 3600 AS at, 'repeat' AS result, body AS why FROM notes\"\n\
             [sections]\nNotes = 'SELECT * FROM notes'"
            ),
        ),
        (
            "writeback",
            "/changed",
            "agent = 'firefly'\nstore = 'memory'\n[outcome]\ntable = 'notes'\nkey = 'id'\n\
             column = 'outcome'\nsignals = 'SELECT id AS key, body AS work FROM notes'"
                .to_owned(),
        ),
    ];
    for (kind, figure, keys) in jobs {
        lab.job(kind, &format!("kind = '{kind}'\n{keys}"));
        if kind == "readout" {
            lab.cli(&["freeze", kind]).ok();
        }
        let run = lab.run(kind);
        assert!(!files_holding(lab.bench.home(), PRIVATE).is_empty(), "{run:#}");
        lab.cli(&["purge", text(&run["id"])]).ok();

        let purged = lab.json(&["show", text(&run["id"])]);
        assert_eq!(purged["result"].pointer(figure), Some(&json!(1)), "{purged:#}");
        assert_eq!(purged["result"]["snapshots"], run["result"]["snapshots"]);
        assert!(!purged.to_string().contains(PRIVATE), "{purged:#}");
        assert_eq!(files_holding(lab.bench.home(), PRIVATE), [] as [std::path::PathBuf; 0], "{kind}");
        if let Value::String(digest) = &run["result"]["snapshots"][0]["digest"] {
            assert_ne!(lab.cli(&["export", digest, "--out", "copy.db"]).status, Some(0));
        }
    }
    assert_eq!(lab.json(&["scores"])[0]["headline"]["score"], 100.0);
    lab.cli(&["verify"]).ok();
}
