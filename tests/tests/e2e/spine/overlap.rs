//! What a due time does while an earlier run is running, and the bound on runs at once.

use lantern_tests::{Lab, wait_for};

use super::fixtures::*;

/// A lab whose job `hold` falls due all the time, once its first run has started.
fn holding(keys: &str) -> Lab {
    let lab = Lab::with_agent(&offered("hold", HOLD));
    lab.job("hold", &format!("{}every = '300ms'\n{keys}", on_agent("hold")));
    wait_for("the first start", || !started(&lab.agent).is_empty());
    lab
}

#[test]
fn by_default_a_due_time_is_skipped_and_names_the_run_in_its_way() {
    let lab = holding("");
    let first = started(&lab.agent).remove(0);
    let blames_first = |run: &&serde_json::Value| run["state"] == "skipped" && text(&run["reason"]).contains(&first);
    let runs = lab.wait_runs("hold", "two skips", |runs| runs.iter().filter(blames_first).count() >= 2);
    assert_every_due_time(&runs, 300);
    assert_ended(&lab.run("hold"), "skipped", &first);
    assert_eq!(started(&lab.agent).len(), 1);
    lab.agent.write("go", "");
    lab.wait_state(&first, "succeeded");
    wait_for("a later start", || started(&lab.agent).len() > 1);
}

#[test]
fn queue_runs_every_due_time_in_order_under_catch_up_all() {
    let lab = holding("overlap = 'queue'\ncatch_up = 'all'");
    lab.wait_runs("hold", "three waiting", |runs| in_state(runs, "waiting").len() >= 3);
    lab.cli(&["pause", "hold"]).ok();
    assert_eq!(started(&lab.agent).len(), 1);
    lab.agent.write("go", "");
    let drained = |runs: &[_]| in_state(runs, "waiting").len() + in_state(runs, "running").len() == 0;
    let runs = lab.wait_runs("hold", "an empty queue", drained);
    let done = in_state(&runs, "succeeded");
    assert!(done.len() >= 4);
    assert_eq!(done.iter().map(|run| text(&run["id"])).collect::<Vec<_>>(), started(&lab.agent));
    assert!(done.windows(2).all(|pair| time(&pair[0]["finished_at"]) <= time(&pair[1]["started_at"])));
}

#[test]
fn queue_keeps_only_the_newest_waiting_run_under_catch_up_last() {
    let lab = holding("overlap = 'queue'");
    let runs = lab.wait_runs("hold", "two superseded", |runs| in_state(runs, "skipped").len() >= 2);
    assert_eq!(in_state(&runs, "waiting"), [runs.last().unwrap()]);
    assert_eq!(in_state(&runs, "running").len(), 1);
}

#[test]
fn replace_ends_the_running_run_before_the_next_starts() {
    let lab = Lab::with_agent(&offered("tree", TREE));
    lab.job("tree", &(on_agent("tree") + "overlap = 'replace'\ngrace = '0s'"));
    let first = lab.detach("tree");
    let replaced = grown_tree(&lab.agent);
    let second = lab.detach("tree");
    grown_tree(&lab.agent);
    assert_gone(&replaced);
    assert_ended(&lab.wait_ended(&first), "cancelled", &second);
    lab.wait_state(&second, "running");
}

#[test]
fn allow_runs_them_together() {
    let lab = holding("overlap = 'allow'");
    wait_for("three at once", || started(&lab.agent).len() >= 3);
    assert!(in_state(&lab.runs("hold"), "running").len() >= 3);
}

#[test]
fn an_agent_runs_sixteen_at_once_unless_its_policy_says_otherwise() {
    let lab = Lab::with_agent(&offered("hold", HOLD));
    lab.job("hold", &(on_agent("hold") + "cron = '@yearly'\noverlap = 'allow'"));
    lab.cli(&["backfill", "hold", "--from", "2000-01-01 00:00", "--to", "2020-01-01 00:00"]).ok();
    for (policy, at_once) in [("", 16), ("max_runs = 18", 18)] {
        lab.agent.configure(policy);
        wait_for("a full agent", || started(&lab.agent).len() >= at_once);
        let runs = lab.runs("hold");
        assert_eq!([in_state(&runs, "running").len(), in_state(&runs, "waiting").len()], [at_once, 20 - at_once]);
    }
    lab.agent.write("go", "");
    lab.wait_runs("hold", "all twenty", |runs| in_state(runs, "succeeded").len() == 20);
    assert_eq!(started(&lab.agent).len(), 20);
}
