//! Edits to the operator's files apply with no restart, and a broken one does no harm.

use jiff::Timestamp;
use lantern_tests::{Lab, wait_for};
use serde_json::Value;

use super::fixtures::*;

#[test]
fn an_edited_schedule_applies_from_now_on() {
    let lab = Lab::bench_only();
    lab.job("tick", &format!("{QUICK}at = '2040-01-01 00:00'\ncatch_up = 'all'"));
    wait_until(from_now(500));
    let edited = Timestamp::now();
    lab.job("tick", &format!("{QUICK}every = '200ms'\ncatch_up = 'all'"));
    let runs = lab.wait_runs("tick", "a run", |runs| !runs.is_empty());
    assert!(time(&runs[0]["scheduled_at"]) > edited);
}

#[test]
fn a_job_written_while_the_coordinator_is_down_never_fires_for_the_past() {
    let lab = Lab::bench_only();
    lab.bench.stop();
    lab.job("tick", &format!("{QUICK}every = '200ms'\ncatch_up = 'all'"));
    let restarted = from_now(500);
    wait_until(restarted);
    lab.start_bench();
    assert!(time(&lab.wait_runs("tick", "a run", |runs| !runs.is_empty())[0]["scheduled_at"]) > restarted);
}

#[test]
fn a_broken_job_file_keeps_its_last_good_definition_even_across_a_restart() {
    let lab = Lab::bench_only();
    let good = format!("{QUICK}every = '200ms'\n");
    lab.job("tick", &good);
    lab.job("tick", "kind = 'command\n");
    wait_for("the error", || lab.job_status("tick").unwrap()["error"].is_string());
    lab.cli(&["status"]).ok().says("jobs/tick.toml:1");
    lab.bench.kill();
    lab.start_bench();
    let restarted = Timestamp::now();
    let went_on = |run: &Value| run["state"] == "succeeded" && time(&run["scheduled_at"]) > restarted;
    assert_every_due_time(&lab.wait_runs("tick", "a later success", |runs| runs.iter().any(went_on)), 200);
    lab.job("tick", &good);
    wait_for("the error to clear", || lab.job_status("tick").unwrap()["error"].is_null());
}

#[test]
fn removing_a_job_lets_its_run_end_and_keeps_its_record() {
    let lab = Lab::bench_only();
    lab.job("hold", &(on_bench(HOLD) + "overlap = 'queue'"));
    let running = lab.detach("hold");
    let waiting = lab.detach("hold");
    lab.bench.remove("jobs/hold.toml");
    assert_ended(&lab.wait_ended(&waiting), "cancelled", "removed");
    lab.bench.write("go", "");
    lab.wait_state(&running, "succeeded");
    assert_eq!((lab.job_status("hold"), lab.runs("hold").len()), (None, 2));
}

#[test]
fn a_run_straight_after_an_edit_uses_the_edit() {
    let lab = Lab::bench_only();
    for word in ["one", "two", "six"] {
        lab.bench.write("jobs/say.toml", on_bench(&format!("printf {word}")));
        assert_eq!(lab.cli(&["logs", text(&lab.run("say")["id"])]).ok().text(), word);
    }
}

#[test]
fn an_edit_to_lantern_toml_applies_and_a_broken_one_shows_in_status() {
    let lab = Lab::bench_only();
    lab.job("new-year", &format!("{QUICK}cron = '@yearly'"));
    let in_tokyo = || text(&lab.job_status("new-year").unwrap()["next_at"]).ends_with("-12-31T15:00:00Z");
    lab.bench.configure("timezone = 'Asia/Tokyo'");
    wait_for("the new zone", in_tokyo);
    lab.bench.configure("timezone = 'Asia/Tokio'");
    wait_for("the warning", || lab.json(&["status"])["warnings"].to_string().contains("Asia/Tokio"));
    assert!(in_tokyo());
    assert_eq!(lab.run("new-year")["state"], "succeeded");
}

#[test]
fn a_broken_agent_toml_refuses_new_work_with_the_cause_until_it_is_mended() {
    let policy = offered("hold", HOLD);
    let lab = Lab::with_agent(&policy);
    lab.job("hold", &(on_agent("hold") + "overlap = 'allow'"));
    let running = lab.detach("hold");
    wait_for("the start", || lab.agent.has("started"));
    lab.agent.write("agent.toml", format!("{policy}cdw = '/'"));
    assert_ended(&lab.run("hold"), "failed", "agent.toml:3");
    wait_for("status to show it", || lab.cli(&["status"]).ok().text().contains("agent.toml:3"));
    lab.agent.write("go", "");
    lab.wait_state(&running, "succeeded");
    lab.agent.write("agent.toml", policy);
    assert_eq!(lab.run("hold")["state"], "succeeded");
}
