//! A leader that has been replaced, and does not know it yet.

use jiff::Timestamp;
use lantern_proto::credentials::Credentials;
use lantern_proto::dial;
use lantern_tests::{Program, wait_for};

use super::pair::Pair;

#[test]
fn a_leader_that_wakes_cut_off_from_the_database_greets_nobody() {
    let Some(pair) = Pair::start() else { return };
    let Pair { lab, cable, .. } = &pair;
    let laptop = lab.machine(Program::Lantern, "laptop");
    laptop.cli(&["join", &lab.invite(&["laptop", "--operator"])]).ok();
    pair.start_standby();
    lab.bench.freeze();
    pair.wait_for_standby_to_lead();
    lab.cli(&["revoke", "laptop"]).ok();
    cable.silence();
    lab.bench.thaw();

    let revoked = lantern_base::identity::load(laptop.home()).unwrap();
    let only_the_old = Credentials { addresses: vec![lab.listen()], ..revoked };
    let refusal = tokio::runtime::Runtime::new().unwrap().block_on(dial::connect(&only_the_old)).unwrap_err();
    assert!(refusal.to_string().contains("not serving"), "{refusal}");
    laptop.cli(&["status"]).exits(1).says("revoked");
}

#[test]
fn a_leader_whose_engine_hangs_lets_go_of_its_agents() {
    let Some(pair) = Pair::start() else { return };
    let lab = &pair.lab;
    lab.bench.kill();
    let library = lab.compile("hung_engine.so", include_str!("hung_engine.c"), &["-shared", "-fPIC"]);
    lab.bench.set_env("LD_PRELOAD", library);
    lab.bench.set_env("HUNG_WHILE", lab.bench.path("hung"));
    lab.start_bench();
    let held = pair.get_busy();
    pair.job("hang", "kind = 'command'\nargv = ['true']");
    lab.bench.write("hung", "");
    let fault = Timestamp::now();
    let _caller = lab.bench.spawn(&["run", "hang"]);
    pair.wait_for_dispatch("leader's engine hangs", fault, Some(&pair.standby));
    lab.cli(&["status"]).ok();
    assert!(lab.agent.log().contains("stalled") && !lab.bench.log().contains("it is a standby"));

    lab.bench.remove("hung");
    wait_for("the old leader to stand by", || lab.bench.log().contains("it is a standby"));
    pair.settle(&held, &lab.bench);
    assert_eq!(pair.query("SELECT count(*) FROM runs WHERE job = 'hang'"), "0");
}

#[test]
fn an_agent_can_join_while_the_standby_takes_over() {
    let Some(pair) = Pair::start() else { return };
    let token = pair.lab.invite(&["late"]);
    pair.start_standby();
    pair.lab.bench.kill();
    pair.lab.machine(Program::Agent, "late").cli(&["join", &token]).ok();
}
