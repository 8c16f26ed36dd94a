//! Flags: reading, setting, setting for a while, restoring, and switching a job off from afar.

use jiff::Timestamp;
use lantern_tests::{Lab, wait_for, wait_for_some};
use serde_json::{Value, json};

use super::piper::{assert_ended, assert_says, changes, take_agent_offline, text, time};

const POLICY: &str = "
[flags.card]
file = 'card.json'
key = 'mode'
values = ['on', 'shadow', 'off']
[flags.antecedent]
file = 'reason.env'
key = 'REASON_ANTECEDENT'
values = ['0', '1']
";
const CARD: &str = "\u{feff}{ \"limit\": 1.50,\r\n  \"mode\" : \"on\" }\r\n";
const ENV: &str = "# reasoning\nexport REASON_ANTECEDENT='0'  # for now\n";

fn lab() -> Lab {
    let lab = Lab::with_agent(POLICY);
    lab.agent.write("card.json", CARD);
    lab.agent.write("reason.env", ENV);
    lab
}

#[test]
fn a_set_changes_only_the_value_and_a_restore_gives_the_same_bytes_back() {
    let lab = lab();
    let read = lab.json(&["flag", "get", "firefly/card"]);
    assert_eq!(read["value"], "on");
    assert_says(&read["flag"], "card");

    let set = lab.json(&["flag", "set", "firefly/card", "off", "--reason", "control arm"]);
    assert_eq!([&set["kind"], &set["target"], &set["state"]], ["flag", "firefly/card", "succeeded"]);
    assert_eq!(set["reason"], "control arm");
    assert!(
        !text(&set["by"]).is_empty() && time(&set["at"]) >= time(&read["read_at"]) - jiff::SignedDuration::from_secs(1)
    );
    assert_eq!(std::fs::read_to_string(text(&set["backup"])).unwrap(), CARD);
    assert_eq!(lab.agent.read("card.json"), CARD.replace("\"on\"", "\"off\""));

    let env = lab.json(&["flag", "set", "firefly/antecedent", "1"]);
    assert_eq!(lab.agent.read("reason.env"), ENV.replace("'0'", "'1'"));
    let listed = lab.json(&["flag", "list", "firefly"]);
    assert_eq!([&listed[0]["value"], &listed[1]["value"]], ["off", "1"]);

    lab.cli(&["flag", "restore", "firefly/card"]).ok().says("byte-identical");
    lab.cli(&["undo", text(&env["id"])]).ok().says("byte-identical");
    assert_eq!([lab.agent.read("card.json"), lab.agent.read("reason.env")], [CARD, ENV]);
    let kinds: Value = changes(&lab).iter().map(|change| change["kind"].clone()).collect();
    assert_eq!(kinds, json!(["undo", "restore", "flag", "flag"]));
    lab.cli(&["changes"]).ok().says("control arm");
    lab.cli(&["flag", "restore", "firefly/card"]).exits(1).says("nothing to restore");
}

#[test]
fn a_restore_keeps_other_edits_stops_at_an_edit_of_its_key_and_remembers_across_a_restart() {
    let lab = lab();
    lab.cli(&["flag", "set", "firefly/card", "shadow"]).ok();
    lab.cli(&["flag", "set", "firefly/card", "off"]).ok();
    take_agent_offline(&lab);
    lab.start_agent();
    lab.agent.write("card.json", r#"{"mode": "off", "limit": 2}"#);
    lab.cli(&["flag", "restore", "firefly/card"]).ok().says("only the key").says("still stands");
    assert_eq!(lab.agent.read("card.json"), r#"{"mode": "shadow", "limit": 2}"#);

    lab.agent.write("card.json", r#"{"mode": "theirs"}"#);
    let refused = lab.cli(&["flag", "restore", "firefly/card", "--json"]).exits(1).says("theirs").says("shadow");
    assert_eq!(refused.json()["state"], "failed");
    assert_eq!(lab.agent.read("card.json"), r#"{"mode": "theirs"}"#);
}

#[test]
fn bad_input_is_named_and_touches_nothing() {
    let lab = lab();
    lab.cli(&["flag", "set", "firefly/card", "of"]).exits(2).says("on, shadow, off");
    lab.cli(&["flag", "set", "firefly/cards", "off"]).exits(2).says("no flag \"cards\"");
    lab.cli(&["flag", "get", "firefly/cards"]).exits(2).says("no flag \"cards\"");
    lab.cli(&["flag", "get", "fierfly/card"]).exits(2).says("fierfly");
    lab.cli(&["undo", "c000000000000"]).exits(2).says("no change");
    assert_eq!((lab.agent.read("card.json").as_str(), changes(&lab).len()), (CARD, 0));

    lab.agent.write("card.json", "{\"mode\": ");
    lab.cli(&["flag", "get", "firefly/card"]).exits(1).says("card.json");
    lab.cli(&["flag", "set", "firefly/card", "off"]).exits(1).says("not valid JSON");
    assert_eq!(lab.agent.read("card.json"), "{\"mode\": ");
}

#[test]
fn with_the_agent_offline_nothing_is_read_from_memory_and_nothing_is_queued() {
    let lab = lab();
    lab.cli(&["flag", "get", "firefly/card"]).ok();
    lab.agent.freeze();
    lab.cli(&["flag", "set", "firefly/card", "off"]).exits(3);
    lab.agent.thaw();
    lab.wait_online("firefly", true);
    wait_for("the agent to answer", || lab.cli(&["flag", "get", "firefly/card"]).status == Some(0));

    take_agent_offline(&lab);
    assert!(lab.cli(&["flag", "get", "firefly/card", "--json"]).exits(3).says("offline").json()["value"].is_null());
    lab.cli(&["flag", "list", "firefly"]).exits(3);
    lab.cli(&["flag", "set", "firefly/card", "off"]).exits(3);
    lab.start_agent();
    assert_eq!(lab.json(&["flag", "get", "firefly/card"])["value"], "on");
    assert_eq!(changes(&lab), [] as [Value; 0]);
}

#[test]
fn a_timer_fires_with_the_bench_down_after_the_agent_restarts_and_is_then_on_record() {
    let lab = lab();
    let set = lab.json(&["flag", "set", "firefly/card", "off", "--for", "2s"]);
    lab.agent.kill();
    lab.bench.kill();
    lab.agent.start();
    wait_for("the revert", || lab.agent.read("card.json") == CARD);
    assert!(Timestamp::now() >= time(&set["revert_at"]));

    lab.start_bench();
    let revert = wait_for_some("the revert to be reported", || {
        changes(&lab).into_iter().find(|change| change["kind"] == "revert" && change["state"] == "succeeded")
    });
    assert_eq!((&revert["by"], &revert["undoes"]), (&json!("agent"), &set["id"]));
}

#[test]
fn an_off_switch_of_any_name_can_be_set_from_afar() {
    let lab = Lab::with_agent(
        "[commands.ok]\nargv = ['true']\n[off_switches]\n'outcome-*' = 'outcomes.switch'\n\
         [flags.outcomes]\nfile = 'outcomes.switch'\nkey = 'mode'\nvalues = ['on', 'shadow', 'off']",
    );
    lab.job("outcome-labels", "kind = 'command'\nagent = 'firefly'\ncommand = 'ok'");
    assert!(lab.json(&["flag", "get", "firefly/outcomes"])["value"].is_null());
    let set = lab.json(&["flag", "set", "firefly/outcomes", "off"]);
    assert_ended(&lab.run("outcome-labels"), "skipped", "outcomes.switch is off");
    wait_for("status to show it", || lab.agent_status("firefly").unwrap()["switches"][0]["position"] == "off");
    lab.cli(&["undo", text(&set["id"])]).ok();
    assert!(!lab.agent.has("outcomes.switch"));

    lab.agent.write("outcomes.switch", "off\n");
    lab.cli(&["flag", "set", "firefly/outcomes", "on"]).ok();
    assert_eq!(lab.agent.read("outcomes.switch"), "on\n");
    assert_eq!(lab.run("outcome-labels")["state"], "succeeded");
}
