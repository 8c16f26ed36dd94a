//! Trends, the history of orders, and undoing a stretch of a job's changes.

use lantern_tests::Lab;
use serde_json::{Value, json};

use super::piper::{assert_ended, column, ended_run, execute, text, time};

const POLICY: &str = "
[stores.memory]
path = 'memory.db'
writable = ['notes.score']
[flags.card]
file = 'card.json'
key = 'mode'
values = ['on', 'off']
";
const AUDIT: &str = "
kind = 'audit'
snapshot = 'firefly/memory'
cron = '0 0 1 1 *'
[queries]
all = 'SELECT count(*) AS n, avg(score) FILTER (WHERE score > 5) AS high, char(120) AS word FROM notes'
each = 'SELECT score FROM notes'
[checks]
weak = 'SELECT id FROM notes WHERE score > 5'
";

fn lab() -> Lab {
    let lab = Lab::with_agent(POLICY);
    let notes = "CREATE TABLE notes (id TEXT PRIMARY KEY, score); INSERT INTO notes VALUES ('a', 1), ('b', 2)";
    execute(&lab.agent, "memory.db", notes);
    lab.agent.write("card.json", "{\"mode\": \"on\"}");
    lab
}

fn each(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|entry| entry[key].clone()).collect()
}

#[test]
fn a_trend_has_failed_runs_and_no_dry_ones_and_dates_a_backfill_by_its_snapshot() {
    let lab = lab();
    lab.job("audit", AUDIT);
    lab.cli(&["trend", "audit"]).ok().says("No data");
    let first = lab.run("audit");
    execute(&lab.agent, "memory.db", "INSERT INTO notes VALUES ('c', 6.5)");
    lab.cli(&["run", "audit", "--dry-run"]).exits(1);
    let queued = lab.json(&["backfill", "audit", "--from", "2020-01-01", "--to", "2020-01-02"]);
    let old = lab.wait_ended(text(&queued["runs"][0]));
    assert!(time(&old["as_of"]) > time(&first["as_of"]) && time(&old["scheduled_at"]) < time(&first["scheduled_at"]));

    let trend = lab.json(&["trend", "audit"]);
    assert_eq!(each(&trend, "run"), json!([first["id"], old["id"]]));
    assert_eq!(trend[1]["at"], old["result"]["snapshots"][0]["taken_at"]);
    let values = json!([{"all.n": 2, "weak.violations": 0}, {"all.n": 3, "all.high": 6.5, "weak.violations": 1}]);
    assert_eq!(each(&trend, "values"), values);
    lab.cli(&["trend", "audit"]).ok().says("▁█").says("2 runs");
    assert_eq!(each(&lab.json(&["trend", "audit", "--since", text(&old["as_of"])]), "run"), json!([old["id"]]));
    lab.cli(&["purge", text(&old["id"])]).ok();
    assert_eq!(lab.json(&["trend", "audit"]), trend);

    lab.job("hello", "kind = 'command'\nargv = ['true']");
    lab.cli(&["trend", "hello"]).exits(2).says("only an audit has a trend");
    lab.cli(&["trend", "audt"]).exits(2).says("the nearest is audit");
}

#[test]
fn the_history_has_each_order_and_change_once_with_who_and_why() {
    let lab = lab();
    lab.job("slow", "kind = 'command'\nargv = ['sh', '-c', '{how}']\nparams = { how = 'true' }\ncron = '@yearly'");
    lab.job("quiz", "kind = 'readout'\nrun = ['true']");
    let run = lab.json(&["run", "slow", "--detach", "--param", "how=sleep 60", "--reason", "to try"]);
    let id = text(&run["id"]);
    assert_ended(&lab.json(&["cancel", id, "--reason", "too slow"]), "cancelled", "too slow");
    lab.cli(&["purge", id, "--reason", "tidy"]).ok();
    lab.cli(&["pause", "slow", "--for", "2h", "--reason", "<b>lunch</b>\n\"by\":\"me\""]).ok();
    lab.cli(&["resume", "slow", "--reason", " "]).ok();
    lab.cli(&["backfill", "slow", "--from", "2020-01-01", "--to", "2023-01-01", "--reason", "gap"]).ok();
    lab.cli(&["freeze", "quiz", "--reason", "final"]).ok();
    let set = lab.json(&["flag", "set", "firefly/card", "off", "--reason", "noisy"]);
    lab.cli(&["flag", "set", "firefly/card", "maybe"]).exits(2);
    lab.cli(&["pause", "slow", "--reason", &"x".repeat(2001)]).exits(2).says("at most 2000");

    let of_job = lab.json(&["history", "slow"]);
    assert_eq!(each(&of_job, "kind"), json!(["backfill", "resume", "pause", "purge", "cancel", "run", "edit"]));
    let reasons = json!(["gap", null, "<b>lunch</b>\n\"by\":\"me\"", "tidy", "too slow", "to try", null]);
    assert_eq!(each(&of_job, "reason"), reasons);
    assert_eq!(each(&lab.json(&["history", id]), "kind"), json!(["purge", "cancel", "run"]));
    let all = lab.json(&["history", "--since", text(&of_job[0]["at"])]);
    assert_eq!(each(&all, "subject"), json!(["firefly/card", "firefly/card", "quiz", "slow"]));
    assert_eq!(each(&all, "reason"), json!([null, "noisy", "final", "gap"]));
    assert_eq!(each(&all, "by"), json!(vec![&set["by"]; 4]));
    let earlier = lab.json(&["history", "firefly", "--until", text(&of_job[0]["at"])]);
    assert_eq!(each(&earlier, "kind"), json!(["join", "invite"]));
    lab.cli(&["history", "firefly/card"]).ok().says("\"noisy\"").says("refused the order");

    assert_eq!(lab.json(&["show", text(&set["id"])]), lab.json(&["changes"])[0]);
    lab.cli(&["show", text(&set["id"])]).ok().says("noisy").says("backup");
    lab.cli(&["show", "c0123"]).exits(2).says("no run or change");
    lab.cli(&["verify"]).ok();
}

#[test]
fn a_jobs_changes_since_a_time_are_undone_newest_first_until_one_fails() {
    let lab = lab();
    let copy = |more: &str| {
        format!(
            "kind = 'writeback'\nagent = 'firefly'\nstore = 'memory'\ninput = 'to.csv'\n{more}\n\
                 sql = 'UPDATE notes SET score = input.score FROM input WHERE input.id = notes.id'"
        )
    };
    lab.job("tick", "kind = 'command'\nargv = ['true']");
    lab.job("copy", &copy("after = { job = 'tick' }"));
    lab.job("other", &copy(""));
    let changes = [10, 20, 30].map(|score| {
        lab.bench.write("to.csv", format!("id,score\na,{score}\n"));
        lab.run("tick");
        let change = ended_run(&lab, "copy", score / 10 - 1)["result"]["change"].clone();
        lantern_tests::wait_for_some("its change", || {
            Some(lab.json(&["changes"])[0].clone()).filter(|last| last["id"] == change && last["state"] == "succeeded")
        })
    });
    lab.bench.write("to.csv", "id,score\nb,7\n");
    lab.run("other");
    let scores = || column(&lab.agent, "memory.db", "SELECT score FROM notes");
    let is_paused = || lab.job_status("copy").unwrap()["paused"] == true;
    let undo = ["undo", "copy", "--since", text(&changes[1]["at"])];
    let newest_first = json!([changes[2]["id"], changes[1]["id"]]);
    assert_eq!(each(&lab.json(&[&undo[..], &["--dry-run"]].concat()), "id"), newest_first);

    lab.agent.write("agent.toml", POLICY.replace("'notes.score'", ""));
    let refused = lab.cli(&[&undo[..], &["--json"]].concat()).exits(1).says("It stopped there").json();
    assert_eq!((each(&refused, "state"), scores().as_str(), is_paused()), (json!(["failed"]), "30 7", false));

    lab.agent.write("agent.toml", POLICY);
    let undos = lab.json(&[&undo[..], &["--reason", "bad rule"]].concat());
    assert_eq!((each(&undos, "undoes"), each(&undos, "reason")), (newest_first, json!(["bad rule", "bad rule"])));
    assert_eq!((scores().as_str(), is_paused()), ("10 7", true));
    lantern_tests::wait_for("nothing to be left", || lab.json(&[&undo[..], &["--dry-run"]].concat()) == json!([]));
    lab.cli(&undo).ok().says("no change since");
    assert_eq!(each(&lab.json(&["history", "copy"]), "kind").as_array().unwrap()[..3], ["undo", "undo", "pause"]);
    lab.cli(&["undo", "cpy", "--since", "1h"]).exits(2).says("the nearest is copy");
}
