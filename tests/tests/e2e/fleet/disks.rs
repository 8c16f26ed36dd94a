//! What stays on one coordinator's disk, and what the other says of it.

use lantern_tests::{wait_for, wait_for_some};

use super::pair::Pair;

#[test]
fn job_files_that_differ_are_reported_until_they_agree() {
    let Some(pair) = Pair::start() else { return };
    let job = |program: &str| format!("kind = 'command'\nargv = ['{program}']\n");
    ["same", "edited"].iter().for_each(|name| pair.job(name, &job("true")));
    pair.standby.write("jobs/same.toml", job("true") + "# A comment changes nothing.");
    pair.standby.write("jobs/edited.toml", job("false"));
    pair.standby.write("jobs/extra.toml", job("true"));
    pair.lab.job("missing", &job("true"));
    pair.start_standby();
    let warnings = || pair.lab.json(&["status"])["warnings"].to_string();
    wait_for("the warning", || warnings().contains(": edited, extra, missing; copy jobs/ across"));

    ["edited", "missing"].iter().for_each(|name| pair.job(name, &job("true")));
    pair.standby.remove("jobs/extra.toml");
    wait_for("the warning to go", || !warnings().contains("differ"));
}

#[test]
fn the_standby_has_the_record_but_no_files_and_a_readout_waits_for_its_sealed_ones() {
    let Some(pair) = Pair::start() else { return };
    let Pair { lab, standby, .. } = &pair;
    lab.agent.write("log.jsonl", "{}\n");
    lab.bench.write("sealed/PREREG.md", "the rules");
    pair.job("trial", "kind = 'command'\nargv = ['sh', '-c', 'echo said; echo kept > $LANTERN_OUT/out.txt']");
    let readout = "kind = 'readout'\nsnapshot = ['firefly/log']\nfrozen = ['sealed/PREREG.md']\nstatistic = 'rate'\n\
                   sql = 'SELECT 1 AS correct FROM log'\nseries = 'learning'\n";
    pair.job("early", readout);
    pair.job("signal", "kind = 'command'\nargv = ['true']");
    pair.job("late", &format!("{readout}after = {{ job = 'signal' }}"));
    ["early", "late"].iter().for_each(|job| _ = lab.cli(&["freeze", job]).ok());
    let trial = lab.run("trial");
    let early = lab.run("early");
    let scores = lab.json(&["scores"]);
    let trial = trial["id"].as_str().unwrap();
    let digest = early["result"]["snapshots"][0]["digest"].as_str().unwrap();
    pair.start_standby();
    lab.bench.stop();

    assert_eq!(lab.json(&["show", early["id"].as_str().unwrap()])["result"], early["result"]);
    assert_eq!(lab.json(&["scores"]), scores);
    let elsewhere = format!("on the other coordinator, {}", lab.listen());
    lab.cli(&["show", trial]).ok().says(&elsewhere);
    lab.cli(&["logs", trial]).ok().says(&elsewhere);
    lab.cli(&["export", digest, "--out", "copy.db"]).exits(1).says("not on this coordinator's disk");

    lab.run("signal");
    let waiting = wait_for_some("the readout to wait", || {
        lab.runs("late").pop().filter(|run| run["reason"].as_str().unwrap().contains("never copies sealed files"))
    });
    assert!(waiting["state"] == "waiting" && waiting["reason"].as_str().unwrap().contains("sealed/PREREG.md"));
    assert!(!standby.has("sealed"));
    standby.write("sealed/PREREG.md", "the rules");
    assert_eq!(lab.wait_state(waiting["id"].as_str().unwrap(), "succeeded")["result"]["estimate"], 1.0);
}
