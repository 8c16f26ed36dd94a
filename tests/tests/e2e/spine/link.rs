//! Enrolment, certificates, and the link between the two machines.

use std::os::unix::fs::PermissionsExt;

use lantern_proto::v1::membership_client::MembershipClient;
use lantern_proto::{dial, v1, version};
use lantern_tests::{AGENT, Lab, Program, wait_for};

use super::fixtures::*;

#[test]
fn a_token_is_alone_on_stdout_and_works_once() {
    let lab = Lab::bench_only();
    let printed = lab.cli(&["invite", AGENT]).ok().text();
    assert_eq!(printed.split_whitespace().count(), 1, "{printed}");
    lab.agent.cli(&["join", printed.trim()]).ok();
    lab.machine(Program::Agent, "second").cli(&["join", printed.trim()]).exits(1).says("lantern invite");
    lab.start_agent();
    time(&lab.agent_status(AGENT).unwrap()["seen_at"]);
    assert!(!lab.bench.log().contains(printed.trim()) && !lab.agent.log().contains(printed.trim()));
}

#[test]
fn a_token_made_before_the_first_serve_works_once_it_runs() {
    let lab = Lab::new();
    let token = lab.invite(&[AGENT]);
    lab.agent.cli(&["join", &token]).exits(3).says(&lab.listen());
    lab.start_bench();
    lab.agent.cli(&["join", &token]).ok();
}

#[test]
fn a_token_expires() {
    let lab = Lab::bench_only();
    let token = lab.invite(&[AGENT, "--valid-for", "100ms"]);
    wait_until(from_now(200));
    lab.agent.cli(&["join", &token]).exits(1).says("expired");
}

#[test]
fn a_cut_token_or_one_for_the_other_role_is_refused_and_not_spent() {
    let lab = Lab::bench_only();
    let token = lab.invite(&[AGENT]);
    lab.agent.cli(&["join", &token[..token.len() - 5]]).exits(2).says("copy all");
    lab.machine(Program::Lantern, "laptop").cli(&["join", &token]).exits(2).says("lantern-agent join");
    lab.agent.cli(&["join", &token]).ok();
}

#[test]
fn an_agent_refuses_a_coordinator_that_does_not_match_the_fingerprint() {
    let lab = Lab::bench_only();
    let other = Lab::bench_only();
    let token = lab.invite(&[AGENT]);
    let refused = lab.agent.cli(&["join", &token, "--to", &other.listen()]).says("fingerprint");
    assert_ne!(refused.status, Some(0));
    lab.agent.cli(&["join", &token]).ok();
}

#[test]
fn keys_are_private_and_the_agents_never_reaches_the_bench() {
    let lab = Lab::with_agent("");
    let keys = |home| {
        let files = files_under(home).into_iter().filter_map(|path| Some((std::fs::read(&path).ok()?, path)));
        let texts = files.map(|(bytes, path)| (String::from_utf8_lossy(&bytes).into_owned(), path));
        texts.filter(|(text, _)| text.contains("PRIVATE KEY")).collect::<Vec<_>>()
    };
    let on_bench = keys(lab.bench.home());
    let on_agent = keys(lab.agent.home());
    assert!(!on_bench.is_empty() && !on_agent.is_empty());
    for (_, path) in on_bench.iter().chain(&on_agent) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
    let secret = on_agent[0].0.lines().nth(2).unwrap();
    assert!(on_bench.iter().all(|(text, _)| !text.contains(secret)));
}

#[test]
fn joining_leaves_the_operators_agent_toml_alone() {
    let lab = Lab::with_agent("# mine\n");
    assert_eq!(lab.agent.read("agent.toml"), "# mine\n");
}

#[test]
fn a_token_carries_the_name_given_to_init() {
    let lab = Lab::init_with(&["--name", "bench.example", "--name", "standby.example:9000"]);
    lab.start_bench();
    let token: lantern_proto::token::Token = lab.invite(&[AGENT]).parse().unwrap();
    assert_eq!(token.addresses, ["bench.example:17420", "standby.example:9000"]);
}

#[test]
fn a_laptop_works_with_an_operators_certificate_until_it_is_revoked() {
    let lab = Lab::bench_only();
    lab.job("hello", &on_bench("echo hello"));
    let laptop = lab.machine(Program::Lantern, "laptop");
    laptop.cli(&["join", &lab.invite(&["laptop", "--operator"])]).ok();
    let run = laptop.json(&["run", "hello"]);
    assert_eq!(laptop.cli(&["logs", text(&run["id"])]).ok().text(), "hello\n");
    assert_eq!(laptop.json(&["runs"])[0]["id"], run["id"]);
    lab.cli(&["revoke", "laptop"]).ok();
    assert_ne!(laptop.cli(&["run", "hello"]).says("revoked").status, Some(0));
    assert_eq!(lab.runs("hello").len(), 1);
}

#[test]
fn revoking_ends_an_open_link_and_a_new_invitation_restores_it() {
    let lab = Lab::with_agent(&offered("note", "true"));
    lab.job("note", &on_agent("note"));
    lab.cli(&["revoke", AGENT]).ok();
    wait_for("the agent to learn of it", || lab.agent.log().contains("revoked"));
    assert!(lab.agent_status(AGENT).is_none_or(|agent| agent["online"] == false));
    lab.cli(&["revoke", "nobody"]).exits(2).says("nobody");
    lab.agent.kill();
    lab.enrol(&lab.agent, AGENT, &[]);
    lab.start_agent();
    assert_eq!(lab.run("note")["state"], "succeeded");
}

#[test]
fn an_agent_started_first_keeps_dialling_until_the_coordinator_is_there() {
    let lab = Lab::new();
    let relay = lab.start_relayed();
    lab.agent.stop();
    lab.bench.stop();
    let before = relay.connections();
    lab.agent.start();
    wait_for("three tries", || relay.connections() >= before + 3);
    lab.start_bench();
    lab.wait_online(AGENT, true);
}

#[test]
fn a_run_goes_on_while_the_link_is_down_and_starts_only_once() {
    let lab = Lab::new();
    lab.agent.configure(&offered("hold", &format!("echo before; {HOLD}; echo after; touch done")));
    let relay = lab.start_relayed();
    lab.job("hold", &(on_agent("hold") + "retries = 3"));
    let id = lab.detach("hold");
    wait_for("the start", || lab.agent.has("started"));
    relay.cut();
    lab.wait_online(AGENT, false);
    lab.agent.write("go", "");
    wait_for("the end", || lab.agent.has("done"));
    assert_eq!(lab.json(&["show", &id])["state"], "running");
    relay.resume();
    assert_eq!(lab.wait_state(&id, "succeeded")["attempt"], 1);
    assert_eq!(lab.cli(&["logs", &id]).ok().text(), "before\nafter\n");
    assert_eq!(started(&lab.agent), [id]);
}

#[test]
fn another_protocol_version_is_told_which_side_to_upgrade() {
    let lab = Lab::with_agent("");
    let credentials = lantern_base::identity::load(lab.agent.home()).unwrap();
    let refusal = |protocol| {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let channel = dial::connect(&credentials).await.unwrap().channel;
            MembershipClient::new(channel).greet(v1::Greeting { protocol }).await.unwrap_err().message().to_owned()
        })
    };
    assert!(refusal(version::PROTOCOL + 1).contains("upgrade the coordinator"));
    let older = refusal(version::PROTOCOL - 1);
    assert!(older.contains("upgrade") && !older.contains("upgrade the coordinator"), "{older}");
}

#[test]
fn commands_exit_3_when_the_coordinator_cannot_be_reached() {
    let lab = Lab::new();
    lab.job("quick", QUICK);
    for command in [&["status"][..], &["runs"], &["run", "quick"], &["pause", "quick"]] {
        assert_eq!(lab.cli(command).exits(3).says(&lab.listen()).text(), "");
    }
    lab.cli(&["status", "--json"]).exits(3).json();
}

#[test]
fn a_run_or_a_snapshot_exits_3_when_the_agent_cannot_be_reached() {
    let lab = lab_with_cards("CREATE TABLE t (x)");
    lab.cli(&["snapshot", "firefly/cards", "--out", "first.db"]).ok();
    lab.agent.stop();
    lab.wait_online(AGENT, false);
    lab.job("audit", &audit(""));
    let run = lab.bench.spawn(&["run", "audit", "--json"]);
    lab.cli(&["snapshot", "firefly/cards", "--out", "second.db"]).exits(3).says(AGENT);
    assert_ended(&run.finish().exits(3).json(), "skipped", "offline");
    assert!(!lab.root().join("second.db").exists());
}
