//! What follows an experiment, and taking its winner back.

use lantern_tests::json::text;
use serde_json::json;

use super::rig::{KEEP, POLICY, assert_back, started};

#[test]
fn its_files_stay_on_the_bench_and_its_winner_is_among_its_jobs_changes() {
    let lab = started(KEEP);
    lab.agent.write("agent.toml", format!("{POLICY}[commands.list]\nargv = ['sh', '-c', 'ls -A \"$LANTERN_IN\"']"));
    lab.job("tidy", "kind = 'command'\nagent = 'firefly'\ncommand = 'list'\nafter = { job = 'trial', on = 'end' }");
    let winner = lab.run("trial")["result"]["change"].clone();
    let tidy = lab.wait_runs("tidy", "a success", |runs| runs.iter().any(|run| run["state"] == "succeeded"));
    assert_eq!(lab.cli(&["logs", text(&tidy[0]["id"])]).ok().text(), "");

    assert_eq!(lab.json(&["history", "trial"])[0]["id"], winner);
    let undos = lab.json(&["undo", "trial", "--since", "1h"]);
    assert_eq!(json!([undos[0]["undoes"], undos[1]]), json!([winner, null]));
    assert_back(&lab);
}
