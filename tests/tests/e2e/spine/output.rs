//! What the command line prints: JSON shapes, order, and tables in local time.

use lantern_tests::{AGENT, Lab};
use serde_json::{Value, json};

use super::fixtures::*;

#[track_caller]
fn assert_has(object: &Value, keys: &str) {
    keys.split(' ').for_each(|key| assert!(object.get(key).is_some(), "no {key} in {object:#}"));
}

#[test]
fn a_run_has_the_same_keys_in_every_state_and_command() {
    let lab = Lab::bench_only();
    lab.job("hold", &(on_bench(HOLD) + "overlap = 'queue'"));
    let running = lab.json(&["run", "hold", "--detach"]);
    let waiting = lab.json(&["run", "hold", "--detach"]);
    assert_eq!([&waiting["started_at"], &waiting["finished_at"], &waiting["exit_code"]], [&Value::Null; 3]);
    let cancelled = lab.json(&["cancel", text(&waiting["id"])]);
    lab.bench.write("go", "");
    let done = lab.wait_state(text(&running["id"]), "succeeded");
    assert!(["scheduled_at", "started_at", "finished_at"].map(|key| time(&done[key])).is_sorted());
    for run in [running, waiting, cancelled, done].iter().chain(&lab.runs("hold")) {
        assert_has(run, "id job state reason scheduled_at started_at finished_at attempt exit_code result");
        assert!(run["job"] == "hold" && !text(&run["reason"]).is_empty());
    }
}

#[test]
fn status_lists_agents_and_jobs() {
    let lab = Lab::with_agent("");
    lab.job("later", &format!("{QUICK}at = '2040-01-01T00:00:00Z'"));
    let status = lab.json(&["status"]);
    assert_has(&status["agents"][0], "name online seen_at");
    let job = ["name", "next_at", "paused", "error"].map(|key| status["jobs"][0].get(key).unwrap());
    assert_eq!(json!(job), json!(["later", "2040-01-01T00:00:00Z", false, null]));
    lab.agent.stop();
    lab.wait_online(AGENT, false);
    lab.cli(&["status"]).ok().says("offline");
    time(&lab.agent_status(AGENT).unwrap()["seen_at"]);
}

#[test]
fn runs_are_listed_newest_first_by_job_and_up_to_a_limit() {
    let lab = Lab::bench_only();
    lab.job("a", QUICK);
    lab.job("b", QUICK);
    let [first, second, third] = ["a", "b", "a"].map(|job| lab.run(job)["id"].take());
    let ids =
        |arguments: &[&str]| lab.json(arguments).as_array().unwrap().iter().map(|run| run["id"].clone()).collect();
    let listed: [Value; 3] = [ids(&["runs"]), ids(&["runs", "a"]), ids(&["runs", "--limit", "2"])];
    assert_eq!(listed, [json!([third, second, first]), json!([third, first]), json!([third, second])]);
}

#[test]
fn tables_show_local_times() {
    let lab = Lab::new();
    lab.bench.set_env("TZ", "Asia/Tokyo");
    lab.bench.configure("timezone = 'Asia/Tokyo'");
    lab.start_bench();
    lab.job("later", &format!("{QUICK}at = '2040-01-01T00:00:00Z'"));
    lab.job("daily", &format!("{QUICK}cron = '0 9 * * *'"));
    lab.cli(&["backfill", "daily", "--from", "2020-03-01", "--to", "2020-03-02"]).ok();
    lab.cli(&["status"]).ok().says("2040-01-01 09:00");
    lab.cli(&["next", "later"]).ok().says("2040-01-01 09:00");
    lab.cli(&["runs"]).ok().says("2020-03-01 09:00");
    lab.cli(&["show", text(&lab.runs("daily")[0]["id"])]).ok().says("2020-03-01 09:00");
}

#[test]
fn json_is_one_document_whatever_the_program_prints() {
    let lab = Lab::bench_only();
    lab.job("noisy", &(on_bench("echo noise; exit 1") + "cron = '@yearly'"));
    let id = text(&lab.run("noisy")["id"]).to_owned();
    for command in
        [&["check"][..], &["verify"], &["logs", &id], &["pause", "noisy"], &["resume", "noisy"], &["invite", "x"]]
    {
        lab.json(command);
    }
    lab.json(&["backfill", "noisy", "--from", "2020-01-01", "--to", "2020-01-02"]);
    lab.cli(&["run", "nothing", "--json"]).exits(2).json();
}
