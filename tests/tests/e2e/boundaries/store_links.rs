//! Her links do not lead a root agent to root's stores, or to what root alone may read.

use std::fs;
use std::path::Path;

use super::her_machine::{HER, HerMachine, assert_ended, give};
use crate::faults::job_on_agent;

const POLICY: &str = "[stores.db]\npath = 'HERS/data/a.db'\nwritable = 't.x'\n[stores.log]\npath = 'HERS/data/a.jsonl'
    [stores.own]\npath = 'own.db'\nwritable = 't.x'";
const WRITE: &str = "kind = 'writeback'\nagent = 'firefly'\nstore = 'db'\nsql = ['UPDATE t SET x = 2']";
const ATTACH: &str = "kind = 'writeback'\nagent = 'firefly'\nstore = 'own'\nattach = ['log']\n\
                      sql = ['UPDATE t SET x = (SELECT json FROM log.log)']";

fn make_store(path: &Path) {
    let sql = "PRAGMA journal_mode = WAL; CREATE TABLE t (id INTEGER PRIMARY KEY, x); INSERT INTO t VALUES (1, 1)";
    rusqlite::Connection::open(path).unwrap().execute_batch(sql).unwrap();
}

fn started() -> Option<HerMachine> {
    let her = HerMachine::new()?;
    her.policy(POLICY);
    her.lab.agent.write("private/a.jsonl", "{\"secret\": 1}\n");
    make_store(&her.lab.agent.path("private/a.db"));
    make_store(&her.lab.agent.path("own.db"));
    her.lab.job("write", WRITE);
    her.lab.job("attach", ATTACH);
    her.lab.start();
    Some(her)
}

fn snapshot(her: &HerMachine, store: &str) -> lantern_tests::Outcome {
    let out = tempfile::tempdir_in(her.lab.root()).unwrap();
    her.lab.cli(&["snapshot", &format!("firefly/{store}"), "--out", out.path().join("copy").to_str().unwrap()])
}

fn fresh_folder(her: &HerMachine) {
    lantern_base::durable::remove(&her.path("data")).unwrap();
    fs::create_dir(her.path("data")).unwrap();
    give(&her.path("data"), HER);
}

#[track_caller]
fn assert_refused(her: &HerMachine, words: &str) {
    for store in ["db", "log"] {
        snapshot(her, store).exits(1).says(words);
        let warnings = her.lab.agent.json(&["check"])["warnings"].to_string();
        assert_eq!(warnings.matches(words).count(), 2, "{warnings}");
    }
    for job in ["write", "attach"] {
        assert_ended(&her.lab.run(job), "failed", words);
    }
    her.lab.cli(&["check"]).exits(2).says(words);
}

#[test]
fn her_link_leads_only_to_a_store_of_her_own() {
    let Some(her) = started() else { return };
    let private = her.lab.agent.path("private");
    let before = fs::read(private.join("a.db")).unwrap();
    her.link("data", &private);
    assert_refused(&her, "belongs to user 61001, who does not own");

    fresh_folder(&her);
    for name in ["a.db", "a.jsonl"] {
        her.link(&format!("data/{name}"), &private.join(name));
    }
    assert_refused(&her, "belongs to user 61001, who does not own");
    assert!(fs::read(private.join("a.db")).unwrap() == before && private.read_dir().unwrap().count() == 2);

    for name in ["a.db", "a.jsonl"] {
        give(&private.join(name), HER);
    }
    snapshot(&her, "db").ok();
    snapshot(&her, "log").ok();
}

#[test]
fn a_hard_link_in_her_folder_to_a_file_of_roots_is_refused() {
    let Some(her) = started() else { return };
    fresh_folder(&her);
    make_store(&her.path("roots.db"));
    fs::write(her.path("roots.jsonl"), "{}\n").unwrap();
    fs::hard_link(her.path("roots.db"), her.path("data/a.db")).unwrap();
    fs::hard_link(her.path("roots.jsonl"), her.path("data/a.jsonl")).unwrap();
    assert_refused(&her, "is a hard link to a file of user 0");
}

#[test]
fn a_link_in_the_place_of_a_side_file_is_refused_and_its_target_untouched() {
    let Some(her) = started() else { return };
    fresh_folder(&her);
    make_store(&her.path("data/a.db"));
    give(&her.path("data/a.db"), HER);
    let roots = her.path("roots");
    fs::write(&roots, "hunter2").unwrap();
    for side in ["data/a.db-wal", "data/a.db-shm", "data/a.db-journal"] {
        for hard in [false, true] {
            if hard {
                fs::hard_link(&roots, her.path(side)).unwrap()
            } else {
                her.link(side, &roots)
            }
            snapshot(&her, "db").exits(1).says(&format!("{side} is not used"));
            assert_ended(&her.lab.run("write"), "failed", "is not used");
            fs::remove_file(her.path(side)).unwrap();
        }
    }
    assert_eq!(her.read("roots"), "hunter2");
    assert_eq!(std::os::unix::fs::MetadataExt::uid(&roots.metadata().unwrap()), 0);
    assert_ended(&her.lab.run("write"), "succeeded", "");
}

#[test]
fn a_switch_that_she_links_to_roots_file_is_unclear_and_not_quoted() {
    let Some(her) = HerMachine::new() else { return };
    her.policy("[commands.job]\nargv = ['true']\n[off_switches]\njob = 'HERS/switch.json'");
    her.link("switch.json", &her.lab.agent.write("secret.json", r#"{"mode": "hunter2"}"#));
    her.lab.job("job", &job_on_agent("job", ""));
    her.lab.start();
    let run = her.lab.run("job");
    assert_ended(&run, "skipped", "is unclear: it cannot be read: the symlink");
    assert!(!format!("{run}{}", her.lab.json(&["status"])).contains("hunter2"));
}

#[test]
fn her_links_bring_no_file_of_roots_into_a_glob_a_folder_or_a_logs_parts() {
    let Some(her) = HerMachine::new() else { return };
    her.policy(
        "[stores.glob]\npath = 'HERS/data/*/a.jsonl*'\n[stores.folder]\npath = 'HERS/data'
         [stores.log]\npath = 'HERS/data/run/a.jsonl'",
    );
    let secret = her.lab.agent.write("private/a.jsonl", "\"hunter2\"\n");
    her.lab.start();
    fresh_folder(&her);
    fs::create_dir(her.path("data/run")).unwrap();
    give(&her.path("data/run"), HER);
    fs::write(her.path("data/run/a.jsonl"), "1\n").unwrap();
    let part = her.path("data/run/a.jsonl.1");
    let stores = ["glob", "folder", "log"];

    her.link("data/run/a.jsonl.1", &secret);
    for store in stores {
        snapshot(&her, store).exits(1).says("belongs to user 61001, who does not own");
    }
    fs::remove_file(&part).unwrap();
    fs::hard_link(&secret, &part).unwrap();
    for store in stores {
        snapshot(&her, store).exits(1).says("is a hard link to a file of user 0");
    }
    fs::remove_file(&part).unwrap();
    her.link("data/other", secret.parent().unwrap());
    snapshot(&her, "glob").exits(1).says("belongs to user 61001, who does not own");
    snapshot(&her, "folder").ok();
    assert!(crate::routines::piper::files_holding(her.lab.bench.home(), "hunter2").is_empty());
}
