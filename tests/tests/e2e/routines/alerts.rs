//! Alerts and recoveries, and `send` on any job.

use lantern_tests::Lab;

use super::phone::Phone;
use super::piper::{TRIAL, execute, take_agent_offline};

const POLICY: &str =
    "[stores.memory]\npath = 'memory.db'\n[commands.ok]\nargv = ['true']\n[off_switches]\n'switched*' = 'switch'";
const ON_AGENT: &str = "kind = 'command'\nagent = 'firefly'\ncommand = 'ok'\nalert = ['operator']\n";
const AFTER_TRIAL: &str = "after = { job = 'trial', delay = '100ms' }";

fn lab(settings: &str) -> (Lab, Phone) {
    let lab = Lab::new();
    let phone = Phone::of(&lab);
    lab.bench.configure(settings);
    lab.agent.write("agent.toml", POLICY);
    execute(&lab.agent, "memory.db", "CREATE TABLE notes (body); INSERT INTO notes VALUES ('private'), ('private')");
    lab.job("trial", TRIAL);
    lab.start();
    (lab, phone)
}

#[test]
fn a_job_that_keeps_failing_alerts_once_even_across_a_restart_and_then_recovers() {
    let (lab, phone) = lab("");
    lab.job("nightly", "kind = 'command'\nargv = ['test', '-e', 'mended']\nalert = ['operator']");
    lab.run("nightly");
    lab.run("nightly");
    assert_eq!(phone.titles(&lab), ["nightly failed"]);
    lab.bench.kill();
    lab.start_bench();
    lab.run("nightly");
    lab.bench.write("mended", "");
    lab.run("nightly");
    lab.run("nightly");
    lab.bench.remove("mended");
    lab.run("nightly");
    assert_eq!(phone.titles(&lab), ["nightly failed", "nightly has recovered", "nightly failed"]);
}

#[test]
fn alert_after_counts_failures_in_a_row_across_a_restart_and_an_edit() {
    let lab = Lab::new();
    let phone = Phone::of(&lab);
    let flaky = "kind = 'command'\nargv = ['test', '-e', 'mended']\nalert = ['operator']\nalert_after = 3";
    lab.job("flaky", flaky);
    lab.start_bench();
    lab.run("flaky");
    lab.run("flaky");
    lab.bench.write("mended", "");
    lab.run("flaky");
    lab.bench.remove("mended");
    lab.run("flaky");
    lab.bench.kill();
    lab.start_bench();
    lab.job("flaky", &format!("{flaky}\ntimeout = '5m'"));
    lab.run("flaky");
    assert!(phone.titles(&lab).is_empty());
    lab.run("flaky");
    phone.hears("3 runs in a row");
    lab.run("flaky");
    lab.bench.write("mended", "");
    lab.run("flaky");
    assert_eq!(phone.titles(&lab), ["flaky failed", "flaky has recovered"]);
}

#[test]
fn every_bad_ending_alerts_with_its_reason() {
    let (lab, phone) = lab("");
    let alerting = |name: &str, keys: &str| lab.job(name, &format!("alert = ['operator']\n{keys}"));
    alerting("slow", "kind = 'command'\nargv = ['sleep', '600']\ntimeout = '100ms'");
    alerting("unfrozen", "kind = 'readout'\nrun = ['true']");
    alerting("insights", "kind = 'audit'\nsnapshot = ['firefly/memory']\n[checks]\nleft = 'SELECT * FROM notes'");
    alerting("long", "kind = 'command'\nargv = ['sleep', '600']");
    lab.cli(&["run", "unfrozen", "--dry-run"]).exits(1);
    for job in ["slow", "unfrozen", "insights"] {
        lab.run(job);
    }
    assert_eq!(phone.titles(&lab), ["slow timed out", "unfrozen was void", "insights failed"]);
    let violations = phone.hears("left found 2 violations");
    assert!(violations.contains("firefly/memory as of") && !violations.contains("private"), "{violations}");

    lab.wait_state(&lab.detach("long"), "running");
    lab.bench.kill();
    lab.start_bench();
    phone.hears("long was lost");
}

#[test]
fn an_unclear_switch_and_a_held_run_alert_and_a_switch_that_is_simply_off_does_not() {
    let (lab, phone) = lab("");
    lab.job("switched", ON_AGENT);
    lab.agent.write("switch", "off");
    lab.run("switched");
    assert!(phone.titles(&lab).is_empty());
    lab.job("switched-once", &format!("{ON_AGENT}{AFTER_TRIAL}"));
    lab.run("trial");
    assert!(phone.hears("switched-once is held").contains("switch is off"));

    lab.agent.write("switch", "of");
    lab.run("switched");
    phone.hears("switched has an unclear switch");
    lab.agent.write("switch", "on");
    phone.hears("switched-once has recovered");
}

#[test]
fn an_agent_that_stays_offline_alerts_as_do_the_runs_that_are_overdue_or_missed_for_it() {
    let (lab, phone) = lab("overdue_after = '500ms'");
    lab.job("patient", &format!("{ON_AGENT}{AFTER_TRIAL}"));
    lab.job("punctual", &format!("{ON_AGENT}{AFTER_TRIAL}\ndeadline = '200ms'"));
    take_agent_offline(&lab);
    lab.bench.configure("offline_after = '1s'");
    lab.run("trial");
    for words in ["The agent firefly is offline", "patient is overdue", "punctual was missed"] {
        phone.hears(words);
    }
    lab.start_agent();
    phone.hears("patient has recovered");
    let mut titles = phone.titles(&lab);
    titles.sort();
    let told = [
        "The agent firefly is back online",
        "The agent firefly is offline",
        "patient has recovered",
        "patient is overdue",
        "punctual was missed",
    ];
    assert_eq!(titles, told);
}

#[test]
fn any_job_can_send_its_result() {
    let (lab, phone) = lab("");
    let sending = |name: &str, keys: &str| {
        lab.job(name, &format!("send = ['operator', 'hook']\nsnapshot = ['firefly/memory']\n{keys}"))
    };
    sending("rate", "kind = 'readout'\nsql = 'SELECT rowid = 1 AS correct FROM notes'");
    sending("queue", "kind = 'audit'\n[queries]\nopen = 'SELECT count(*) AS n FROM notes'");
    lab.cli(&["freeze", "rate"]).ok();
    lab.run("rate");
    lab.run("queue");
    let score = phone.hears("rate: succeeded");
    assert!(score.contains("1 of 2") && score.contains("50"), "{score}");
    assert!(phone.hears("queue: succeeded").contains("open: n 2"));
    assert_eq!(phone.wait(|received| !received.posts.is_empty()).posts[0]["data"]["result"]["estimate"], 0.5);
}
