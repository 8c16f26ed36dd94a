//! An operator's own machine, which has an identity and none of the coordinator's files.

use lantern_tests::{Lab, Machine, Program};
use serde_json::json;

use super::fixtures::*;

/// With the coordinator in Tokyo.
fn lab_and_laptop() -> (Lab, Machine) {
    let lab = lab_with_cards("CREATE TABLE memories (id, text); INSERT INTO memories VALUES (1, 'one')");
    let settings = lab.bench.read("lantern.toml");
    let others: Vec<&str> = settings.lines().filter(|line| !line.starts_with("timezone")).collect();
    lab.bench.write("lantern.toml", format!("timezone = 'Asia/Tokyo'\n{}", others.join("\n")));
    let laptop = lab.machine(Program::Lantern, "laptop");
    laptop.cli(&["join", &lab.invite(&["laptop", "--operator"])]).ok();
    (lab, laptop)
}

#[test]
fn a_laptop_checks_and_asks_in_the_coordinators_zone() {
    let (lab, laptop) = lab_and_laptop();
    lab.job("nightly", &audit("cron = '30 3 * * *'\nqueries.n = 'SELECT count(*) FROM memories'"));
    laptop.cli(&["check"]).ok().says("lantern.toml and 1 job are valid");
    let next = ["next", "nightly", "--from", "2026-10-12 03:00", "--count", "1"];
    assert_eq!(laptop.json(&next), json!(["2026-10-11T18:30:00Z"]));
    laptop.cli(&next).says("03:30:00 JST");
    laptop.cli(&["next", "nightyl"]).exits(2).says("the nearest is nightly");
    laptop.cli(&["status"]).ok().says("03:30:00 JST");
    laptop.cli(&["invite", "moth"]).ok().says(" JST");
    let table = format!("mine={}", laptop.write("mine.jsonl", "{\"id\": 1}\n").display());
    let joined = "SELECT text FROM memories JOIN mine USING (id)";
    assert_eq!(laptop.cli(&["sql", "firefly/cards", joined, "--table", &table]).says(" JST").text(), "text\none\n");

    lab.job("typo", &audit("shedule = '30 3 * * *'"));
    laptop.cli(&["check"]).exits(2).says("jobs/typo.toml:3: unknown key `shedule`; the nearest known key is `cron`");
    lab.bench.kill();
    laptop.cli(&["check"]).exits(3);
}

#[test]
fn a_draft_is_checked_against_the_agent_and_never_runs() {
    let (lab, laptop) = lab_and_laptop();
    laptop.cli(&["new", "audit", "mine"]).ok().says("draft");
    assert!(laptop.has("jobs/mine.toml") && !lab.bench.has("jobs/mine.toml"));
    laptop.write("jobs/mine.toml", audit("cron = '0 4 * * *'\nqueries.n = 'SELECT txet FROM memories'"));
    laptop.cli(&["check"]).exits(2).says("jobs/mine.toml:4").says("the nearest are text, id (in your draft)");
    laptop.cli(&["next", "mine"]).ok().says("04:00:00 JST");
    laptop.write("jobs/mine.toml", audit("queries.n = 'SELECT text FROM memories'"));
    laptop.cli(&["check"]).ok().says("1 draft here");
    assert_eq!(lab.job_status("mine"), None);

    lab.bench.write("keys.csv", "a_secret\n");
    laptop.write("jobs/mine.toml", audit("queries.n = 'SELECT secret FROM keys'\ntables.keys = 'keys.csv'"));
    assert_eq!(laptop.json(&["check"]), json!({ "errors": [], "warnings": [] }));
}
