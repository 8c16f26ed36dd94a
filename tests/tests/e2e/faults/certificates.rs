//! Certificates that run out, and certificates that are withdrawn.

use jiff::Timestamp;
use lantern_base::identity;
use lantern_proto::dial;
use lantern_tests::{AGENT, Program, wait_for};

use super::{assert_ended, begin, prepared_lab, started_lab};

#[test]
fn certificates_renew_before_they_expire_and_the_new_ones_are_used() {
    let lab = prepared_lab();
    lab.bench.configure("certificate_lifetime = '16s'");
    lab.start();
    let first = identity::load(lab.agent.home()).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    wait_for("the first certificate to expire", || {
        let refused = runtime.block_on(dial::connect(&first)).err();
        refused.is_some() && Timestamp::now().as_second() > first.renew_at + 9
    });
    // The log travels on a connection made after the first certificate, and the listener's, expired.
    let run = lab.run("note");
    lab.cli(&["logs", run["id"].as_str().unwrap()]).ok().says("noted");
    let renewed = identity::load(lab.agent.home()).unwrap();
    assert!(renewed.certificate_pem != first.certificate_pem && renewed.key_pem == first.key_pem);

    lab.agent.kill();
    lab.wait_online(AGENT, false);
    lab.start_agent();
}

#[test]
fn revoking_an_agent_closes_its_stream_and_keeps_it_out() {
    let lab = started_lab();
    let held = begin(&lab, "held");
    lab.cli(&["revoke", AGENT]).ok();
    assert_ended(&lab.wait_ended(&held), "lost", "revoked");
    wait_for("the agent to be told", || lab.agent.log().contains("was revoked"));
    assert!(lab.agent_status(AGENT).is_none());

    lab.enrol(&lab.agent, AGENT, &[]);
    lab.wait_online(AGENT, true);
    assert_eq!(lab.run("note")["state"], "succeeded");
}

#[test]
fn revoking_an_operator_closes_the_log_that_it_follows() {
    let lab = started_lab();
    let laptop = lab.machine(Program::Lantern, "laptop");
    laptop.cli(&["join", &lab.invite(&["laptop", "--operator"])]).ok();
    lab.job("talk", "kind = 'command'\nargv = ['sh', '-c', 'echo hello; sleep 600']");
    let following = laptop.spawn(&["logs", &lab.detach("talk"), "--follow"]);
    wait_for("the first line", || following.stdout().starts_with(b"hello"));
    lab.cli(&["revoke", "laptop"]).ok();
    following.finish().exits(1).says("revoked");
    laptop.cli(&["status"]).exits(1).says("revoked");
}
