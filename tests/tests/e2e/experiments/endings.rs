//! However an experiment ends, the flag comes back, unless an operator has set it.

use lantern_tests::json::text;
use lantern_tests::wait_for;

use super::rig::*;

#[test]
fn a_call_that_spoils_it_is_the_last() {
    let lab = started(KEEP);
    let rows = "\"$LANTERN_OUT/rows.csv\"";
    for (fault, state, saying) in [
        ("echo out of budget; exit 3".to_owned(), "failed", "in the treated arm, repeat 1: ask exited"),
        (format!("sed -i '$d' {rows}"), "void", "in the treated arm, repeat 1: 99 rows, and expect_rows is 100"),
        (format!("truncate -s 300 {rows}; printf q >> {rows}"), "void", "expect_rows is 100"),
        (format!("sed -i 1s/abstained/other/ {rows}"), "failed", "`abstained` is missing"),
        (format!("cp sealed/answers.csv {rows}"), "failed", "its `arm` is not treated"),
        (format!("sed -i 3s/-/maybe/ {rows}"), "failed", "treated-1/rows.csv, line 3"),
        (format!("sed -i 3,4s/-// {rows}"), "void", "have reached 2, and max_unscorable is 0"),
        (format!("rm {rows}"), "failed", "wrote no rows"),
        ("sed -i s/on/off/ ../firefly/card.json".to_owned(), "void", "the flag card moved"),
        ("touch sealed/more".to_owned(), "void", "its rules changed while it ran"),
    ] {
        lab.bench.write("calls", "");
        lab.bench.write("treated-1.sh", fault);
        let run = lab.run("trial");
        assert_unscored(&lab, &run, state, saying);
        assert_eq!(lab.bench.read("calls"), "control-1 off\ntreated-1 on\n");
        assert_eq!(run["result"]["arms"].as_array().unwrap().len(), 2);
        assert_back(&lab);
    }
}

#[test]
fn a_cancel_a_switch_or_the_timeout_stops_it() {
    let lab = started(KEEP);
    let run = in_treated_arm(&lab);
    lab.cli(&["cancel", &run]).ok();
    assert_unscored(&lab, &lab.wait_ended(&run), "cancelled", "cancelled by");
    assert_back(&lab);

    let run = in_treated_arm(&lab);
    lab.agent.write("trial.switch", "off");
    assert_unscored(&lab, &lab.wait_ended(&run), "cancelled", "trial.switch");
    assert_back(&lab);
    assert_unscored(&lab, &lab.run("trial"), "skipped", "trial.switch");
    lab.agent.write("trial.switch", "on");

    let run = in_treated_arm(&lab);
    lab.agent.write("OFF", "");
    assert_unscored(&lab, &lab.wait_ended(&run), "cancelled", "master switch");
    assert_back(&lab);
    lab.agent.remove("OFF");

    frozen(&lab, "trial", &format!("{JOB}timeout = '2s'"));
    assert_unscored(&lab, &lab.run("trial"), "timed_out", "timed out after 2s");
    assert_back(&lab);
}

#[test]
fn an_operators_set_wins_and_stops_the_program() {
    let lab = started(KEEP);
    let run = in_treated_arm(&lab);
    let set = lab.json(&["flag", "set", "firefly/card", "off"]);
    assert_unscored(&lab, &lab.wait_ended(&run), "void", text(&set["id"]));
    assert_eq!(lab.agent.read("card.json"), CARD.replace("shadow", "off"));
    lab.cli(&["undo", text(&set["id"])]).ok();
    await_back(&lab);
}

#[test]
fn a_busy_service_holds_up_the_next_arm_and_the_way_back() {
    let lab = started("");
    lab.bench.write("control-1.sh", "touch ../firefly/worker");
    let run = lab.detach("trial");
    lab.wait_run(&run, "the wait", |run| text(&run["reason"]).contains("reason to be idle (it is busy)"));
    let cancel = lab.bench.spawn(&["cancel", &run]);
    let reverts = || lab.json(&["changes"]).as_array().unwrap().iter().any(|change| change["kind"] == "revert");
    wait_for("the revert to wait", reverts);
    assert_eq!(lab.agent.read("running"), CARD.replace("shadow", "off"));
    lab.agent.remove("worker");
    cancel.finish().ok();
    assert_unscored(&lab, &lab.wait_ended(&run), "cancelled", "cancelled by");
    assert_eq!(lab.bench.read("calls"), "control-1 off\n");
    assert_back(&lab);
}

#[test]
fn a_service_that_is_unhealthy_fails_it() {
    let lab = started(KEEP);
    lab.agent.write("sick", "\"on\"\n");
    assert_unscored(&lab, &lab.run("trial"), "failed", "the flag was not set for the treated arm");
    assert_back(&lab);

    lab.agent.write("sick", "shadow\n");
    let run = lab.run("trial");
    assert!(run["state"] == "failed" && text(&run["reason"]).contains("but with firefly/card put back"), "{run:#}");
    assert_back(&lab);
}

#[test]
fn a_bench_that_was_killed_has_the_flag_put_back_as_soon_as_it_is_up() {
    let lab = started(KEEP);
    let run = in_treated_arm(&lab);
    lab.bench.kill();
    lab.start_bench();
    await_back(&lab);
    assert_unscored(&lab, &lab.wait_ended(&run), "lost", "stopped");
}

#[test]
fn an_agent_that_is_killed_or_stopped_puts_the_flag_back() {
    let lab = started(KEEP);
    let run = in_treated_arm(&lab);
    lab.agent.kill();
    lab.agent.start();
    assert_unscored(&lab, &lab.wait_ended(&run), "void", "the agent was restarted");
    assert_back(&lab);

    let run = in_treated_arm(&lab);
    assert!(lab.agent.stop().success());
    assert_back(&lab);
    lab.agent.start();
    assert_unscored(&lab, &lab.wait_ended(&run), "void", "the agent was");
}

#[test]
fn a_link_that_drops_and_returns_costs_nothing() {
    let lab = unstarted();
    let relay = lab.start_relayed();
    frozen(&lab, "trial", JOB);
    let drop_link_around = |event: &dyn Fn()| {
        relay.cut();
        lab.wait_online("firefly", false);
        event();
        relay.resume();
    };
    lab.bench.write("treated-2.sh", "touch ../firefly/worker");
    let run = in_treated_arm(&lab);
    drop_link_around(&|| go_on(&lab));
    lab.wait_run(&run, "the wait", |run| text(&run["reason"]).contains("reason to be idle (it is busy)"));
    drop_link_around(&|| lab.agent.remove("worker"));
    lab.wait_state(&run, "succeeded");
    assert_eq!(lab.bench.read("calls"), "control-1 off\ntreated-1 on\ntreated-2 on\ncontrol-2 off\n");
    assert_back(&lab);
}
