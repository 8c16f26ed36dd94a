//! Off switches: one for a job or a pattern, and the master switch.

use lantern_tests::{Lab, wait_for};

use super::fixtures::*;

/// Jobs named `outcome-*` stand behind `switch.json`.
fn switched(script: &str) -> Lab {
    let switches = "[stores.cards]\npath = 'cards.db'\n[off_switches]\n'outcome-*' = 'switch.json'\n";
    let lab = Lab::with_agent(&(offered("work", script) + switches));
    execute(&lab.agent.path("cards.db"), "CREATE TABLE t (x)");
    lab.job("outcome-labels", &on_agent("work"));
    lab
}

#[test]
fn each_known_switch_file_is_read_afresh_and_obeyed() {
    let lab = switched("echo $LANTERN_RUN_ID >> started");
    for case in cases(include_str!("../../../../agent/tests/cases/off-switches.jsonl")) {
        if let Some(content) = case["file"].as_str() {
            lab.agent.write("switch.json", content);
        }
        let run = lab.run("outcome-labels");
        let means = text(&case["means"]);
        let runs = matches!(means, "on" | "shadow");
        assert_eq!(started(&lab.agent).iter().any(|id| run["id"] == **id), runs, "{case}");
        if !runs {
            assert_ended(&run, "skipped", "switch.json");
            assert_eq!(text(&run["reason"]).contains("unclear"), means == "unclear", "{case}: {run:#}");
        }
    }
}

#[test]
fn a_switch_stops_the_snapshots_of_its_jobs_and_no_other_job() {
    let lab = switched("true");
    lab.job("outcome-audit", &audit(""));
    lab.job("other", &on_agent("work"));
    lab.agent.write("switch.json", "off");
    assert_ended(&lab.run("outcome-audit"), "skipped", "switch.json");
    assert_eq!(lab.json(&["snapshots"]), serde_json::json!([]));
    assert_eq!(lab.run("other")["state"], "succeeded");
    lab.cli(&["status"]).ok().says("switch.json");
}

#[test]
fn off_wins_where_two_switches_match() {
    let lab = switched("true");
    lab.agent
        .write("agent.toml", lab.agent.read("agent.toml").replace("[off_switches]", "[off_switches]\n'*' = 'all'"));
    for (on, off) in [("all", "switch.json"), ("switch.json", "all")] {
        lab.agent.write(on, "on");
        lab.agent.write(off, "off");
        assert_ended(&lab.run("outcome-labels"), "skipped", &format!("/{off}"));
    }
}

#[test]
fn turning_a_switch_off_ends_the_running_process_tree() {
    let lab = switched(TREE);
    let id = lab.detach("outcome-labels");
    let tree = grown_tree(&lab.agent);
    lab.agent.write("switch.json", r#"{"mode": "off"}"#);
    assert_ended(&lab.wait_ended(&id), "cancelled", "switch.json");
    assert_gone(&tree);
}

#[test]
fn the_master_switch_stops_running_work_without_the_coordinator() {
    let lab = switched(TREE);
    let id = lab.detach("outcome-labels");
    let tree = grown_tree(&lab.agent);
    lab.bench.kill();
    lab.agent.cli(&["off"]).ok();
    wait_for("the processes to end", || !tree.iter().any(|pid| lantern_tests::processes::is_alive(*pid)));
    lab.start_bench();
    assert_ended(&lab.wait_ended(&id), "cancelled", "master switch");
}

#[test]
fn the_master_switch_outlasts_a_restart_until_it_is_turned_on() {
    let lab = switched("touch started");
    lab.agent.cli(&["off"]).ok();
    lab.agent.stop();
    lab.wait_online("firefly", false);
    lab.start_agent();
    assert_ended(&lab.run("outcome-labels"), "skipped", "master switch");
    lab.cli(&["snapshot", "firefly/cards", "--out", "copy.db"]).exits(1).says("master switch");
    lab.cli(&["status"]).ok().says("master switch");
    assert!(!lab.agent.has("started"));
    lab.agent.cli(&["on"]).ok();
    assert_eq!(lab.run("outcome-labels")["state"], "succeeded");
}

#[test]
fn a_run_with_no_next_time_waits_for_the_switch() {
    let lab = switched("echo $LANTERN_RUN_ID >> started");
    lab.agent.write("switch.json", "off");
    lab.job("trial", QUICK);
    lab.job("outcome-after", &(audit("") + "after = { job = 'trial' }"));
    lab.run("trial");
    set_one_off(&lab, "outcome-at", &on_agent("work"));
    let held = ["outcome-after", "outcome-at"].map(|job| {
        let waits = |runs: &[serde_json::Value]| runs.iter().any(|run| text(&run["reason"]).contains("switch.json"));
        lab.wait_runs(job, "a run that is held", waits).remove(0)
    });
    assert!(held.iter().all(|run| run["state"] == "waiting") && !lab.agent.has("started"), "{held:#?}");
    lab.agent.remove("switch.json");
    for run in held {
        assert_eq!(lab.wait_state(text(&run["id"]), "succeeded")["attempt"], 1);
    }
}

#[test]
fn status_warns_when_a_rename_leaves_a_pattern_without_a_job() {
    let lab = switched("true");
    let warns = || lab.json(&["status"])["warnings"].to_string().contains("outcome-*");
    assert!(!warns());
    std::fs::rename(lab.bench.path("jobs/outcome-labels.toml"), lab.bench.path("jobs/labels.toml")).unwrap();
    wait_for("the warning", warns);
    lab.cli(&["status"]).ok().says("matches no job");
}
