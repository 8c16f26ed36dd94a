//! One bad entry of `agent.toml`, or one badly saved script, stops only itself and says why.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use lantern_tests::{Lab, wait_for};

use crate::faults::job_on_agent;

const POLICY: &str = r"[commands.bad]
argv = ['echo', '{word}']
params = { word = '(' }
[commands.good]
argv = ['echo', '{word}']
params = { word = '\w{1,500}' }
[stores.cards]
path = 'cards.db'
writable = 't.x'
off_swich = 'writes.json'
[services.reason]
restart = 'true'
[flags.restarting]
file = 'a.json'
key = 'mode'
values = ['on']
restart = 'reason'
[flags.plain]
file = 'b.json'
key = 'mode'
values = ['on']
[flags.empty]
file = 'c.json'
";

#[track_caller]
fn assert_fails(lab: &Lab, job: &str, words: &str) {
    let run = lab.run(job);
    assert!(run["state"] == "failed" && run["reason"].as_str().unwrap().contains(words), "{words}: {run:#}");
}

#[test]
fn a_faulty_entry_stops_only_what_uses_it() {
    let lab = Lab::with_agent(POLICY);
    let store = rusqlite::Connection::open(lab.agent.path("cards.db")).unwrap();
    store.execute_batch("CREATE TABLE t (id INTEGER PRIMARY KEY, x); INSERT INTO t VALUES (1, 1)").unwrap();
    for name in ["good", "bad"] {
        lab.job(name, &job_on_agent(name, "params = { word = 'naïve_1' }"));
    }
    lab.job("write", "kind = 'writeback'\nagent = 'firefly'\nstore = 'cards'\nsql = ['UPDATE t SET x = 2']");

    assert_eq!(lab.run("good")["state"], "succeeded");
    lab.cli(&["flag", "set", "firefly/plain", "on"]).ok();
    assert_fails(&lab, "bad", "agent.toml:3: \"(\" is not a regular expression");
    assert_fails(&lab, "write", "agent.toml:10: unknown key `off_swich`");
    assert_eq!(store.query_row("SELECT x FROM t", [], |row| row.get::<_, i64>(0)).unwrap(), 1);
    assert_ne!(lab.cli(&["flag", "set", "firefly/restarting", "on"]).says("agent.toml:12").status, Some(0));
    assert!(!lab.agent.has("a.json"));
    lab.cli(&["flag", "list", "firefly"]).says("agent.toml:22");
    for line in ["agent.toml:3:", "agent.toml:10:", "agent.toml:12:", "agent.toml:22:"] {
        lab.cli(&["status"]).says(line);
        lab.cli(&["check"]).exits(2).says(line);
        lab.agent.cli(&["check"]).exits(2).says(line);
    }

    lab.agent.write("agent.toml", POLICY.replace("off_swich", "off_switch"));
    assert_eq!(lab.run("write")["state"], "succeeded");
    lab.agent.write("agent.toml", format!("{POLICY}[off_switchs]\ngood = 'good.json'"));
    wait_for("the fault to show", || lab.cli(&["status"]).text().contains("refuses new work"));
    assert_fails(&lab, "good", "unknown key `off_switchs`");
}

#[test]
fn a_script_runs_without_its_first_line_or_the_true_cause_is_named() {
    let lab = Lab::with_agent("[commands.plain]\nargv = ['./script', 'word']");
    lab.job("agent", &job_on_agent("plain", ""));
    lab.job("bench", "kind = 'command'\nargv = ['./script', 'word']");
    for (job, machine) in [("agent", &lab.agent), ("bench", &lab.bench)] {
        let save =
            |text: &str| fs::set_permissions(machine.write("script", text), Permissions::from_mode(0o755)).unwrap();
        save("echo $1\n");
        let run = lab.run(job);
        assert_eq!(lab.cli(&["logs", run["id"].as_str().unwrap()]).ok().text(), "word\n");
        for (text, cause) in [
            ("print('word')\n", "its #! line is missing"),
            ("echo a\r\necho b\r\n", "is missing, and sh cannot read its CRLF"),
            ("#!/bin/sh\r\necho a\r\n", "CRLF line ends"),
            ("#!/usr/bin/env sh\r\necho a\r\n", "CRLF line ends"),
            ("\u{feff}#!/bin/sh\necho a\n", "byte-order mark"),
            ("#!/no/such/python\n", "its interpreter /no/such/python is missing"),
            ("#!/usr/bin/env no-such-python\n", "its interpreter no-such-python is missing"),
        ] {
            save(text);
            assert_fails(&lab, job, cause);
        }
    }
}
