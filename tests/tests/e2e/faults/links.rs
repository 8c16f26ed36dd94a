//! A link that goes silent or is cut while work goes on.

use lantern_tests::{AGENT, wait_for};

use super::{begin, prepared_lab, started_once};

#[test]
fn a_quiet_job_outlives_a_silent_link_and_its_result_arrives_later_with_its_log() {
    let lab = prepared_lab();
    let relay = lab.start_relayed();
    let held = begin(&lab, "held");
    relay.silence();
    let swallowed = lab.detach("note");

    lab.wait_online(AGENT, false);
    wait_for("the agent to notice", || lab.agent.log().contains("not connected"));
    assert_eq!(lab.json(&["show", &held])["state"], "running");
    lab.agent.write("go", "");
    wait_for("the job to end unheard", || lab.agent.log().contains("dispatch ended"));

    relay.resume();
    lab.wait_state(&held, "succeeded");
    lab.cli(&["logs", &held]).ok().says("released");
    lab.wait_state(&swallowed, "succeeded");
    assert_eq!(started_once(&lab.agent), [held, swallowed].into());
}

#[test]
fn a_result_outlasts_an_outage_in_which_both_programs_are_killed() {
    let lab = prepared_lab();
    let relay = lab.start_relayed();
    let held = begin(&lab, "held");
    relay.cut();
    lab.wait_online(AGENT, false);
    lab.agent.write("go", "");
    wait_for("the job to end unheard", || lab.agent.log().contains("dispatch ended"));
    wait_for("the journal to have it", || {
        let journal = rusqlite::Connection::open(lab.agent.path("journal.db")).unwrap();
        journal.prepare("SELECT 1 FROM attempts WHERE outcome IS NOT NULL").unwrap().exists([]).unwrap()
    });
    lab.agent.kill();
    lab.bench.kill();

    relay.resume();
    lab.start_bench();
    lab.start_agent();
    let run = lab.wait_state(&held, "succeeded");
    lab.cli(&["logs", &held]).ok().says("released");
    assert_eq!(std::fs::read_to_string(run["files"][0]["path"].as_str().unwrap()).unwrap(), "kept\n");
    assert_eq!(started_once(&lab.agent).len(), 1);
}

#[test]
fn files_whose_delivery_is_cut_arrive_whole() {
    let lab = prepared_lab();
    lab.agent.configure(
        "[commands.bulky]\nargv = ['sh', '-c', 'head -c 6000000 /dev/urandom | tee sent > $LANTERN_OUT/file']",
    );
    lab.job("bulky", &super::job_on_agent("bulky", ""));
    let relay = lab.start_relayed();
    relay.cut_after(2_500_000);
    let id = lab.detach("bulky");
    wait_for("the cut", || !relay.is_open());
    relay.resume();
    let run = lab.wait_state(&id, "succeeded");
    let kept = std::fs::read(run["files"][0]["path"].as_str().unwrap()).unwrap();
    assert!(kept.len() == 6_000_000 && kept == std::fs::read(lab.agent.path("sent")).unwrap());
}
