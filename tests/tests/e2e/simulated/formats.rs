//! Every set in `tests/fixtures` still opens whole, and says what it said when it was made.

use std::path::{Path, PathBuf};

use lantern_agent::journal::Attempts;
use lantern_agent::lifecycle::{Lifecycle, Step};
use lantern_base::moment;
use lantern_core::home;
use lantern_proto::v1;
use lantern_proto::v1::to_agent::Message;
use lantern_tests::Lab;
use rusqlite::Connection;
use serde_json::Value;

use super::new_fixture::{FLAG_BEFORE, KEPT, ROWS_BEFORE, copy, sets_folder};

fn sets() -> Vec<PathBuf> {
    let sets: Vec<_> = sets_folder()
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.join("told.json").exists())
        .collect();
    assert!(!sets.is_empty());
    sets
}

/// Each set in a lab of its own, with new keys and nothing running, and what the programs told of it.
fn restored() -> impl Iterator<Item = (Lab, Value)> {
    sets().into_iter().map(|set| restore(&set, &KEPT))
}

pub fn restore(set: &Path, kept: &[&str]) -> (Lab, Value) {
    let lab = Lab::new();
    lab.bench.configure("[retention]\nsnapshots = '36500d'\nfiles = '36500d'");
    let local = home::open_ledger(lab.bench.home()).unwrap().peers().unwrap().remove(0);
    kept.iter().for_each(|kept| copy(&set.join(kept), &lab.root().join(kept)));
    let told: Value = std::fs::read_to_string(set.join("told.json")).unwrap().parse().unwrap();
    assert_says(&lab.json(&["verify"]), &told["verify"]);

    let mut ledger = home::open_ledger(lab.bench.home()).unwrap();
    ledger.add_peer(&local.key, &local.name, local.role, moment::now()).and_then(|()| ledger.commit()).unwrap();
    // The journal names files by absolute paths, which were those of the lab that made it.
    let moved = "UPDATE changes SET change = replace(change, ?1, ?2), detail = replace(detail, ?1, ?2)";
    let journal = Connection::open(lab.agent.path("journal.db")).unwrap();
    journal.execute(moved, [told["root"].as_str().unwrap(), lab.root().to_str().unwrap()]).unwrap();
    (lab, told)
}

/// A later version may add keys, but must keep those that there were.
#[track_caller]
fn assert_says(now: &Value, then: &Value) {
    match (now, then) {
        (Value::Object(_), Value::Object(then)) => then.iter().for_each(|(key, then)| assert_says(&now[key], then)),
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_says(now, then))
        }
        _ => assert_eq!(now, then),
    }
}

fn find<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|entry| entry[key] == value).unwrap()
}

fn id(entry: &Value) -> &str {
    entry["id"].as_str().unwrap()
}

fn outcomes(store: PathBuf) -> Vec<String> {
    let store = Connection::open(store).unwrap();
    let mut select = store.prepare("SELECT coalesce(outcome, '') FROM lookups ORDER BY id").unwrap();
    select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

#[test]
fn a_ledger_verifies_and_gives_back_its_runs_changes_logs_and_schedule() {
    for (lab, told) in restored() {
        lab.start_bench();
        ["runs", "changes", "snapshots"].iter().for_each(|list| assert_says(&lab.json(&[list]), &told[list]));
        assert_eq!(lab.cli(&["logs", id(find(&told["runs"], "job", "greet"))]).ok().text(), "hello\n");
        let later = lab.job_status("later").unwrap();
        assert!(later["paused"] == true && later["next_at"] == "2200-01-01T00:00:00Z", "{later}");
        lab.cli(&["verify"]).ok();
    }
}

#[test]
fn a_kept_snapshot_exports_the_same_bytes() {
    for (lab, told) in restored() {
        lab.start_bench();
        lab.cli(&["export", told["snapshots"][0]["digest"].as_str().unwrap(), "--out", "out.db"]).ok();
        assert_eq!(blake3::hash(&std::fs::read(lab.root().join("out.db")).unwrap()).to_string(), told["exported"]);
        assert_eq!(outcomes(lab.root().join("out.db")), ROWS_BEFORE);
    }
}

#[test]
fn a_journal_answers_a_repeat_and_launches_nothing() {
    for (lab, told) in restored() {
        let mut lifecycle = Lifecycle::open(Attempts::open(lab.agent.home()).unwrap(), "a later process").unwrap();
        let dispatch = v1::Dispatch { run: id(find(&told["runs"], "job", "greet")).into(), number: 1 };
        lifecycle.receive(Message::Start(v1::Start { dispatch: Some(dispatch), ..Default::default() }), 16).unwrap();
        let steps = lifecycle.commit(moment::now());
        assert!(
            matches!(&steps[..], [Step::Report(_, outcome)] if outcome.state() == v1::RunState::Failed && outcome.exit_code == Some(3)),
            "{steps:?}"
        );
    }
}

#[test]
fn a_flag_change_and_a_write_back_can_still_be_undone() {
    for (lab, told) in restored() {
        lab.start();
        assert_ne!(lab.agent.read("card.json"), FLAG_BEFORE);
        assert_eq!(outcomes(lab.agent.path("cards.db")), ["helped", "hurt", "hurt"]);
        ["flag", "writeback"]
            .iter()
            .for_each(|kind| drop(lab.json(&["undo", id(find(&told["changes"], "kind", kind))])));
        assert_eq!(lab.agent.read("card.json"), FLAG_BEFORE);
        assert_eq!(outcomes(lab.agent.path("cards.db")), ROWS_BEFORE);
    }
}

#[test]
fn a_purge_names_the_events_that_keep_their_text_and_the_ledger_still_verifies() {
    for (lab, told) in restored() {
        lab.start();
        let ledger = Connection::open(lab.bench.path("ledger.db")).unwrap();
        for job in ["greet", "count", "label"] {
            let run = find(&told["runs"], "job", job);
            let kept = lab.json(&["purge", id(run)])["kept_events"].to_string();
            let select =
                "SELECT count(*), total(seq IN (SELECT value FROM json_each(?2))) FROM events WHERE instr(data, ?1)";
            let counted = |row: &rusqlite::Row<'_>| Ok((row.get::<_, f64>(0)?, row.get::<_, f64>(1)?));
            let (quoting, named) = ledger.query_row(select, [run["reason"].as_str().unwrap(), &kept], counted).unwrap();
            assert_eq!(quoting, named, "{job}: {kept}");
            assert_eq!(lab.cli(&["purge", id(run)]).ok().text().contains("hash chain"), quoting > 0.0);
            assert_ne!(lab.json(&["show", id(run)])["reason"], run["reason"]);
        }
        lab.cli(&["show", id(find(&told["runs"], "job", "count"))]).ok().says("queries all");
        lab.json(&["undo", id(find(&told["changes"], "kind", "writeback"))]);
        assert_eq!(outcomes(lab.agent.path("cards.db")), ROWS_BEFORE);
        lab.cli(&["verify"]).ok();
    }
}

#[test]
fn no_fixture_holds_a_private_key() {
    let mut paths = vec![sets_folder()];
    while let Some(path) = paths.pop() {
        match path.read_dir() {
            Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => assert!(
                !String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains("PRIVATE KEY"),
                "{}",
                path.display()
            ),
        }
    }
}
