//! Each thing that the dashboard can change, through its confirmation.

use lantern_tests::{AGENT, Lab, wait_for};

use super::client::Browser;
use super::{GATED, HELLO};

const POLICY: &str = r#"
[flags.card]
file = "card.json"
key = "mode"
values = ["on", "shadow", "off"]

[services.reason]
busy = ["test", "-e", "busy"]
quiet = "100ms"
restart = ["touch", "restarted"]

[off_switches]
"outcome-*" = "outcome.json"
"#;
const CARD: &str = "{ \"mode\": \"on\" }\n";

fn lab() -> (Lab, Browser) {
    let lab = Lab::with_agent(POLICY);
    lab.agent.write("card.json", CARD);
    let browser = Browser::logged_in(&lab);
    (lab, browser)
}

#[test]
fn a_run_is_started_watched_and_cancelled() {
    let lab = Lab::bench_only();
    lab.job("gated", GATED);
    let browser = Browser::logged_in(&lab);
    let run = browser.confirm("/do/run/gated", "").leads_to();
    let cancel = browser.wait(&run, "first line").says("running").links("/do/cancel/").remove(0);
    assert_eq!(browser.confirm(&cancel, "").leads_to(), run);
    browser.wait(&run, "■ cancelled").says("cancelled by local").lacks("/do/cancel/");
    browser.confirm(&cancel, "").is(409).says("has already ended");
}

#[test]
fn a_run_takes_its_parameters_from_the_form() {
    let lab = Lab::bench_only();
    lab.job("greet", "kind = 'command'\nargv = ['echo', 'to {who}']\nparams = { who = 'all' }");
    let browser = Browser::logged_in(&lab);
    browser.wait(&browser.confirm("/do/run/greet", "param.who=you+two").leads_to(), "to you two");
}

#[test]
fn a_job_is_snoozed_resumed_and_paused() {
    let lab = Lab::bench_only();
    lab.job("größe", &format!("every = '1h'\n{HELLO}"));
    let browser = Browser::logged_in(&lab);
    let page = browser.page(&browser.page("/").links("/jobs/")[0]);
    let [snooze, pause] = ["/do/snooze/", "/do/pause/"].map(|start| page.links(start).remove(0));
    browser.confirm(&snooze, "for=").is(400).says("for how long");
    browser.confirm(&snooze, "for=0s").is(400).says("longer than 0s");
    assert!(browser.confirm(&snooze, "for=soonish").is(400).body.contains("value=\"soonish\""));
    let snoozed = browser.page(&browser.confirm(&snooze, "for=2h").leads_to()).says("snoozed").says("Resumes");
    browser.confirm(&snoozed.links("/do/resume/")[0], "").is(303);
    assert_eq!(lab.job_status("größe").unwrap()["paused"], false);
    browser.confirm(&pause, "").is(303);
    browser.page("/").says("Off größe paused");
    browser.confirm(&snooze, "for=2h").is(409).says("resume it first");
    lab.cli(&["pause", "größe", "--for", "2h"]).exits(1).says("resume it first");
    assert!(lab.job_status("größe").unwrap()["paused_until"].is_null());
}

#[test]
fn a_flag_is_set_once_however_often_its_form_is_sent_and_then_undone() {
    let (lab, browser) = lab();
    let set = browser.wait("/flags", "card flag on").links("/do/set/").remove(0);
    browser.confirm(&set, "value=sideways").is(400).says("shadow");
    let form = format!("{}&value=off&reason=%3Ci%3Etrial", browser.page(&set).hidden_fields());
    let change = browser.post(&set, &form).leads_to();
    assert_eq!(browser.post(&set, &form).leads_to(), change);
    let undo = browser.wait(&change, "✓ succeeded").says("&lt;i&gt;trial").links("/do/undo/").remove(0);
    assert_eq!(lab.agent.read("card.json"), CARD.replace("on", "off"));
    browser.wait(&browser.confirm(&undo, "").leads_to(), "✓ succeeded");
    assert_eq!(lab.agent.read("card.json"), CARD);
    assert_eq!(browser.wait("/changes", "undone").text().matches("trial").count(), 1);
}

#[test]
fn a_flag_set_for_a_time_shows_its_revert_until_it_is_restored() {
    let (lab, browser) = lab();
    browser.confirm("/do/set/firefly/card", "value=shadow&for=3h").is(303);
    browser.wait("/flags", "shadow revert due in 2h");
    browser.wait(&browser.confirm("/do/restore/firefly/card", "").leads_to(), "byte-identical");
    assert_eq!(lab.agent.read("card.json"), CARD);
    wait_for("the revert to be off", || !browser.page("/flags").text().contains("revert due"));
}

#[test]
fn a_restart_says_what_it_waits_for_and_can_be_cancelled_or_forced() {
    let (lab, browser) = lab();
    lab.agent.write("busy", "");
    let restart = browser.page("/flags").links("/do/restart/").remove(0);
    let change = browser.confirm(&restart, "").leads_to();
    let withdraw = browser.wait(&change, "busy").says("… waiting").links("/do/withdraw/").remove(0);
    browser.page("/").says("Restart firefly/reason waiting");
    browser.confirm(&withdraw, "").is(303);
    browser.wait(&change, "■ cancelled");
    browser.confirm(&restart, "force=on").is(400).says("give a reason");
    assert!(!lab.agent.has("restarted"));
    browser.wait(&browser.confirm(&restart, "force=on&reason=stuck").leads_to(), "✓ succeeded").says("overridden");
    assert!(lab.agent.has("restarted"));
}

#[test]
fn an_offline_agents_flags_and_switches_are_unknown() {
    let (lab, browser) = lab();
    lab.agent.write("outcome.json", "off");
    browser.wait("/", "firefly/outcome-* off read");
    browser.wait("/flags", "card flag on");
    lab.agent.kill();
    lab.wait_online(AGENT, false);
    browser.page("/flags").says("card flag unknown was on").says("jobs unknown was off").lacks("/do/");
    browser
        .wait("/", "firefly is offline")
        .says("card unknown")
        .says("Switches on firefly unknown")
        .lacks("/outcome-*");
    browser.get("/do/set/firefly/card").is(503);
}
