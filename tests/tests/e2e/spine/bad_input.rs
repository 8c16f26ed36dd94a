//! Each mistake gets one message with its cause and remedy, and harms nothing else.

use std::net::TcpListener;

use lantern_tests::{Lab, wait_for};

use super::fixtures::*;

#[test]
fn a_bad_job_is_named_by_check_status_and_run_while_the_others_go_on() {
    let lab = Lab::bench_only();
    lab.job("good", QUICK);
    for (line, words) in [
        ("evrey = '1m'", ["`evrey`", "`every`"]),
        ("cron = '0 0 30 2 *'", ["0 0 30 2 *", "never fires"]),
        ("cron = '61 * * * *'", ["61 * * * *", "not a cron expression"]),
        ("timezone = 'Europe/Berlinn'", ["Europe/Berlinn", "IANA"]),
        ("at = '2020-01-01 03:30'", ["already past", "later"]),
        ("every = 'often'", ["often", "15m"]),
        ("overlap = 'qeue'", ["qeue", "queue"]),
        ("window = '11pm-6am'", ["11pm-6am", "23:00-06:00"]),
        ("after = { job = 'god' }", ["god", "good"]),
        ("after = { job = 'bad' }", ["cycle", "bad"]),
        ("retries = -1", ["-1", "expected"]),
    ] {
        lab.job("bad", &format!("{QUICK}{line}\n"));
        let error = lab.job_status("bad").unwrap()["error"].take();
        for word in words.into_iter().chain(["jobs/bad.toml:3"]) {
            assert!(text(&error).contains(word), "{line}: {error}");
        }
        let checked = lab.cli(&["check"]).exits(2).says(text(&error));
        assert_eq!(checked.stderr.matches("jobs/bad.toml").count(), 1, "{checked}");
        lab.cli(&["run", "bad"]).exits(2).says(words[0]);
        lab.bench.remove("jobs/bad.toml");
        wait_for("the job to go", || lab.job_status("bad").is_none());
    }
    assert_eq!(lab.run("good")["state"], "succeeded");
}

#[test]
fn check_needs_no_coordinator_and_names_every_bad_file() {
    let lab = Lab::new();
    lab.cli(&["check"]).ok();
    lab.job("first", &format!("{QUICK}after = {{ job = 'second' }}"));
    lab.job("second", &format!("{QUICK}after = {{ job = 'first' }}"));
    lab.job("past", &format!("{QUICK}at = 2020-01-01T03:30:00"));
    lab.bench.write("jobs/binary.toml", [0x7f, b'E', b'L', b'F', 0, 0xff, 0xfe]);
    lab.cli(&["check"]).exits(2).says("cycle").says("jobs/first.toml").says("jobs/past.toml").says("binary.toml");
    lab.cli(&["check", "--json"]).exits(2).json();
}

#[test]
fn a_mistyped_key_in_either_sides_settings_names_the_file_line_and_nearest_key() {
    let lab = Lab::new();
    lab.bench.write("lantern.toml", format!("listen = '{}'\ntimzone = 'UTC'", lab.listen()));
    for command in ["check", "serve"] {
        lab.cli(&[command]).exits(2).says("lantern.toml:2").says("`timzone`").says("`timezone`");
    }
    lab.agent.write("agent.toml", "[stores.cards]\npaht = 'cards.db'");
    lab.agent.cli(&["check"]).exits(2).says("agent.toml:2").says("`paht`").says("`path`");
}

#[test]
fn files_saved_on_windows_work() {
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let lab = Lab::new();
    lab.bench.write("lantern.toml", windows(&lab.bench.read("lantern.toml")));
    lab.agent.write("agent.toml", windows(&offered("greet", "echo one; echo two")));
    lab.start();
    for (job, file) in [("agent", on_agent("greet")), ("bench", on_bench("echo one\necho two"))] {
        lab.job(job, &windows(&file));
        assert_eq!(lab.cli(&["logs", text(&lab.run(job)["id"])]).ok().text(), "one\ntwo\n");
    }
}

#[test]
fn a_command_or_store_that_the_agent_does_not_offer_is_named() {
    let lab = Lab::with_agent(&offered("fire-log", "true"));
    lab.job("command", &on_agent("fire-logs"));
    lab.job("store", &audit(""));
    for (job, name) in [("command", "fire-logs"), ("store", "cards")] {
        let run = lab.run(job);
        assert_ended(&run, "failed", name);
        assert_ended(&run, "failed", "agent.toml");
        lab.cli(&["status"]).ok().says(name);
    }
    assert_ne!(lab.cli(&["snapshot", "firefly/cards", "--out", "copy.db"]).says("agent.toml").status, Some(0));
    assert_ne!(lab.cli(&["snapshot", "firefyl/cards", "--out", "copy.db"]).says("firefyl").status, Some(0));
    lab.cli(&["snapshot", "cards", "--out", "copy.db"]).exits(2).says("AGENT/");
}

#[test]
fn a_missing_truncated_or_foreign_store_fails_and_nothing_is_created_or_overwritten() {
    let lab = lab_with_cards("CREATE TABLE t (x); INSERT INTO t VALUES (zeroblob(100000))");
    let store = lab.agent.path("cards.db");
    let out = lab.root().join("copy.db");
    let whole = std::fs::read(&store).unwrap();
    std::fs::write(&out, "an earlier copy").unwrap();
    let refused =
        |cause| lab.cli(&["snapshot", "firefly/cards", "--out", "copy.db"]).exits(1).says("cards.db").says(cause);
    lab.agent.remove("cards.db");
    refused("path");
    assert!(!store.exists());
    for (content, cause) in [
        (&whole[..whole.len() / 2], "truncated"),
        (&whole[..whole.len() - 100], "truncated"),
        (&whole[..50], "truncated"),
        (b"id,name\n1,piper\n".as_slice(), "SQLite"),
    ] {
        lab.agent.write("cards.db", content);
        refused(cause);
        assert!(std::fs::read(&store).unwrap() == content);
    }
    assert_eq!(std::fs::read_to_string(&out).unwrap(), "an earlier copy");
    assert_eq!(lab.json(&["snapshots"]), serde_json::json!([]));
}

#[test]
fn a_second_serve_on_the_same_home_is_refused_and_disturbs_no_run() {
    let lab = Lab::with_agent(&offered("hold", HOLD));
    lab.job("agent", &on_agent("hold"));
    lab.job("bench", &on_bench(HOLD));
    for (job, machine) in [("agent", &lab.agent), ("bench", &lab.bench)] {
        let id = lab.detach(job);
        wait_for("the start", || machine.has("started"));
        machine.cli(&["serve"]).exits(2).says("already running").says(&machine.pid().to_string());
        machine.write("go", "");
        lab.wait_state(&id, "succeeded");
    }
}

#[test]
fn a_port_in_use_is_named_with_the_key_that_moves_it() {
    let lab = Lab::new();
    let taken = TcpListener::bind((lab.host(), 0)).unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for (key, free) in [("listen", lab.listen()), ("web", lab.web())] {
        lab.bench.configure(&format!("{key} = '{address}'"));
        lab.cli(&["serve"]).exits(2).says(&address).says(&format!("`{key}`"));
        lab.bench.configure(&format!("{key} = '{free}'"));
    }
}

#[test]
fn init_over_an_existing_home_changes_nothing() {
    let lab = Lab::new();
    let contents = || files_under(lab.bench.home()).iter().map(|path| std::fs::read(path).unwrap()).collect::<Vec<_>>();
    let before = contents();
    lab.cli(&["init"]).exits(2).says("already");
    assert!(contents() == before);
}

#[test]
fn serving_before_init_or_join_says_what_to_do_first() {
    let lab = Lab::empty();
    lab.cli(&["serve"]).exits(2).says("lantern init");
    lab.cli(&["status"]).exits(2).says("lantern init");
    lab.agent.cli(&["serve"]).exits(2).says("join");
}

#[test]
fn an_unknown_job_or_run_is_bad_usage() {
    let lab = Lab::bench_only();
    lab.job("nightly", QUICK);
    for command in ["run", "runs", "next", "pause", "resume"] {
        lab.cli(&[command, "nighly"]).exits(2).says("nighly").says("nightly");
    }
    for command in ["show", "logs", "cancel"] {
        lab.cli(&[command, "nightly-0"]).exits(2).says("lantern runs");
    }
    lab.cli(&["pause", "nightly", "--for", "a while"]).exits(2).says("a while");
    lab.cli(&["pause", "nightly", "--for", "0s"]).exits(2);
    lab.cli(&["--json", "runs", "--limit", "many"]).exits(2).json();
}
