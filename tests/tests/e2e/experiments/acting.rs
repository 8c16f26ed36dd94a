//! `act`, and the readouts that follow a change.

use lantern_tests::json::{assert_ended, has_ended, text};
use lantern_tests::{Lab, wait_for};
use serde_json::Value;

use super::rig::*;

/// Every answer is wrong. It waits while `gate` exists.
fn with_follow_up(more: &str) -> Lab {
    let lab = unstarted();
    let wrong =
        "touch reached; while [ -e gate ]; do sleep 0.05; done; printf 'correct\\n0\\n0\\n' > $LANTERN_OUT/rows.csv";
    lab.bench.script("score", wrong);
    lab.start();
    let keys = "kind = 'readout'\nrun = './score'\nrevert_if = 'estimate < 0.5'";
    frozen(&lab, "check", &format!("{keys}\nafter = {{ change = 'firefly/card' }}\n{more}"));
    lab
}

fn follow_up(lab: &Lab, index: usize) -> Value {
    lab.wait_runs("check", "its end", |runs| runs.get(index).is_some_and(has_ended)).swap_remove(index)
}

#[test]
fn the_winner_stays_as_a_change_that_is_followed_and_can_be_undone() {
    let lab = started(KEEP);
    lab.job("follower", "kind = 'command'\nargv = ['true']\nafter = { change = 'firefly/card' }");
    let run = lab.run("trial");
    assert_ended(&run, "succeeded", "decision: keep");
    assert_eq!(lab.agent.read("running"), CARD.replace("shadow", "on"));
    let winner = lab.json(&["changes"])[0].clone();
    assert!(winner["id"] == run["result"]["change"] && winner["run"] == run["id"], "{winner:#}");
    assert!(winner["revert_at"].is_null(), "{winner:#}");
    assert_eq!(lab.wait_runs("follower", "a run", |runs| !runs.is_empty()).len(), 1);
    let recorded = &lab.json(&["experiments"])[0];
    assert!(recorded["decision"] == "keep" && recorded["changes"][0] == winner["id"], "{recorded:#}");
    lab.cli(&["void", text(&run["id"]), "--reason", "leaked"]).ok().says("lantern undo");
    lab.cli(&["undo", text(&winner["id"])]).ok();
    assert_back(&lab);

    frozen(&lab, "trial", &format!("{JOB}act = true\nkeep_if = 'abstained.treated < 1%'"));
    assert_ended(&lab.run("trial"), "succeeded", "decision: inconclusive");
    assert_back(&lab);

    frozen(&lab, "trial", &format!("{JOB}act = true\nrevert_if = 'abstained.treated > 1%'"));
    assert_ended(&lab.run("trial"), "succeeded", "decision: revert");
    assert_eq!(lab.agent.read("running"), CARD.replace("shadow", "off"));
}

#[test]
fn a_winner_that_is_unhealthy_or_is_not_seen_through_does_not_stay() {
    let lab = started(&format!("{KEEP}retries = 1"));
    lab.bench.write("control-2.sh", "echo '\"on\"' > ../firefly/sick");
    let run = lab.run("trial");
    assert_ended(&run, "failed", "could not be acted on");
    assert!(run["attempt"] == 1 && run["result"]["decision"] == "keep", "{run:#}");
    assert_back(&lab);
    assert_eq!(lab.json(&["scores"])[0]["headline"]["run"], run["id"]);
    lab.cli(&["void", text(&run["id"]), "--reason", "leaked"]).ok().says("trial has no headline now");

    lab.agent.remove("sick");
    let slow = "cp card.json running; while [ -e slow ] && grep -q on running; do touch slowed; sleep 0.05; done";
    lab.agent.write("agent.toml", POLICY.replace("'cp', 'card.json', 'running'", &format!("'sh', '-c', '{slow}'")));
    lab.bench.write("control-2.sh", "touch ../firefly/slow");
    frozen(&lab, "trial", &format!("{JOB}{KEEP}"));
    let run = lab.detach("trial");
    wait_for("the winner's restart", || lab.agent.has("slowed"));
    lab.bench.kill();
    lab.agent.remove("slow");
    lab.start_bench();
    await_back(&lab);
    assert_eq!(lab.wait_ended(&run)["state"], "lost");
}

#[test]
fn a_readout_that_decides_to_revert_undoes_the_change_that_it_follows() {
    let lab = with_follow_up("act = true");
    let set = lab.json(&["flag", "set", "firefly/card", "on"]);
    let run = follow_up(&lab, 0);
    assert_ended(&run, "succeeded", "acted on by the change");
    assert_back(&lab);
    let undo = &lab.json(&["changes"])[0];
    assert!(undo["undoes"] == set["id"] && undo["id"] == run["result"]["change"], "{undo:#}");
    assert_eq!(run["result"]["followed_change"], set["id"]);
}

#[test]
fn it_leaves_a_change_that_an_operator_has_made_again_since() {
    let lab = with_follow_up("act = true");
    lab.bench.write("gate", "");
    lab.cli(&["flag", "set", "firefly/card", "on"]).ok();
    wait_for("the readout", || lab.bench.has("reached"));
    lab.cli(&["flag", "set", "firefly/card", "on"]).ok();
    go_on(&lab);
    assert_ended(&follow_up(&lab, 0), "succeeded", "not acted on: superseded");
    assert_eq!(lab.agent.read("running"), CARD.replace("shadow", "on"));
}

#[test]
fn the_follow_up_of_an_undone_change_is_skipped_unless_that_undo_was_undone() {
    // The snapshot's switch keeps each run waiting until the changes are made.
    let lab = with_follow_up("snapshot = 'firefly/events'");
    lab.agent.write("events.jsonl", "{}\n");
    lab.agent.write("check.switch", "off");
    lab.agent.write("agent.toml", format!("{POLICY}check = 'check.switch'\n[stores.events]\npath = 'events.jsonl'"));
    let first = lab.json(&["flag", "set", "firefly/card", "on"]);
    let undo = lab.json(&["undo", text(&first["id"])]);
    lab.cli(&["flag", "set", "firefly/card", "on", "firefly/depth", "2"]).ok();
    let restore = lab.json(&["flag", "restore", "firefly/card"]);
    lab.cli(&["flag", "set", "firefly/card", "on"]).ok();
    let last = lab.json(&["flag", "set", "firefly/card", "off"]);
    lab.cli(&["undo", text(&lab.json(&["undo", text(&last["id"])])["id"])]).ok();
    lab.agent.write("check.switch", "on");
    assert_unscored(&lab, &follow_up(&lab, 0), "skipped", &format!("undone by {}", text(&undo["id"])));
    assert_unscored(&lab, &follow_up(&lab, 1), "skipped", &format!("undone by {}", text(&restore["id"])));
    assert_unscored(&lab, &follow_up(&lab, 2), "skipped", &format!("the later set {}", text(&last["id"])));
    assert_eq!(follow_up(&lab, 3)["state"], "succeeded");
}

#[test]
fn one_that_is_undone_while_its_follow_up_runs_gives_no_headline() {
    let lab = with_follow_up("act = true");
    lab.bench.write("gate", "");
    lab.cli(&["flag", "set", "firefly/card", "on"]).ok();
    wait_for("the readout", || lab.bench.has("reached"));
    lab.cli(&["flag", "restore", "firefly/card"]).ok();
    go_on(&lab);
    assert_unscored(&lab, &follow_up(&lab, 0), "void", "was undone");
}
