//! The Monday report: its figures, its period, and what reaches the phone.

use jiff::SignedDuration;
use lantern_tests::Lab;
use serde_json::{Value, json};

use super::phone::Phone;
use super::piper::{TRIAL, assert_ended, assert_near, ended_run, execute, take_agent_offline, text, time};

pub const REPORT: &str = "kind = 'report'\nsnapshot = ['firefly/work']\nperiod = '7d'\nfamilies = ['L1', 'L4']\n\
                          chances = 'SELECT * FROM cases'\nsend = ['operator']\n";

/// L1 has 6 repeats in 799 chances an hour ago, one of them recorded twice, and one case of each other kind.
pub fn lab(settings: &str) -> (Lab, Phone) {
    let lab = Lab::new();
    let phone = Phone::of(&lab);
    lab.bench.configure(settings);
    lab.agent.write("agent.toml", "[stores.work]\npath = 'work.db'");
    let cases = "CREATE TABLE cases (id, family, at, result, severity, why, log);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 801)
        INSERT INTO cases SELECT i, 'L1', unixepoch() - 3600,
            CASE WHEN i <= 6 THEN 'repeat' WHEN i = 800 THEN 'unscorable' WHEN i = 801 THEN 'pending' ELSE 'clean' END,
            iif(i <= 6, 'high', NULL), 'as recorded', iif(i <= 6, 'timed out', 'done') || ' for customer 555' FROM n;
        INSERT INTO cases SELECT * FROM cases WHERE id = 1";
    execute(&lab.agent, "work.db", cases);
    lab.start();
    (lab, phone)
}

#[test]
fn a_dry_run_prints_the_report_and_only_a_real_run_sends_it() {
    let (lab, phone) = lab("");
    lab.job("monday", &format!("{REPORT}[sections]\n'Odd <b>names' = \"SELECT '<i>a & b' AS name, 1 AS n\""));
    lab.cli(&["run", "monday", "--dry-run"]).ok().says("799").says("no data").says("firefly/work");
    assert!(phone.titles(&lab).is_empty());

    let run = lab.run("monday");
    let l1 = &run["result"]["families"][0];
    let l4 = &run["result"]["families"][1];
    assert_eq!([&l1["chances"], &l1["repeats"], &l1["unscorable"], &l1["pending"]], [799, 6, 1, 1]);
    assert_near(&l1["rate"], 0.00751, 0.00001);
    assert_near(&l1["low"], 0.00345, 0.00001);
    assert_near(&l1["high"], 0.01629, 0.00001);
    assert_eq!((&l1["weak"], &l4["chances"], &l4["rate"]), (&json!(false), &json!(0), &Value::Null));
    let message = phone.hears("799");
    assert!(
        ["0.75%", "no data", "Odd <b>names", "<i>a & b", "firefly/work"].iter().all(|it| message.contains(it)),
        "{message}"
    );
    assert_eq!((phone.titles(&lab).len(), phone.0.received().refusals.len()), (1, 0));
    for file in ["report.md", "report.html", "chances.csv"] {
        lab.cli(&["file", text(&run["id"]), file, "--out", &format!("bench/{file}")]).ok();
    }
    assert!(lab.bench.read("chances.csv").contains("as recorded") && !lab.bench.read("report.html").contains("<i>a"));

    execute(&lab.agent, "work.db", "UPDATE cases SET result = 'maybe' WHERE id = 77");
    let failed = lab.run("monday");
    assert_ended(&failed, "failed", "maybe");
    assert_ended(&failed, "failed", "77");
    phone.hears("monday: failed");
}

#[test]
fn a_late_report_covers_its_own_period_from_a_fresh_snapshot() {
    let (lab, _phone) = lab("");
    lab.job("trial", TRIAL);
    lab.job("monday", &format!("{REPORT}after = {{ job = 'trial', delay = '100ms' }}"));
    take_agent_offline(&lab);
    lab.run("trial");
    let due = time(&lab.wait_runs("monday", "one to wait", |runs| !runs.is_empty())[0]["scheduled_at"]);
    let just_before = due - SignedDuration::from_millis(1);
    let week = SignedDuration::from_hours(168);
    let late = format!(
        "INSERT INTO cases (id, family, at, result) VALUES (1, 'L4', '{just_before}', 'clean'), (2, 'L4', '{due}', 'repeat')"
    );
    execute(&lab.agent, "work.db", &late);
    lab.start_agent();
    let result = &ended_run(&lab, "monday", 0)["result"];
    assert_eq!([time(&result["period"]["since"]), time(&result["period"]["until"])], [due - week, due]);
    assert_eq!([&result["families"][1]["chances"], &result["families"][1]["repeats"]], [1, 0]);
}

#[test]
fn consecutive_weeks_meet_across_a_clock_change_and_each_shows_the_last() {
    let (lab, _phone) = lab("");
    lab.job("monday", &format!("{REPORT}cron = '0 8 * * MON'\ntimezone = 'America/Los_Angeles'"));
    let rows = "INSERT INTO cases (id, family, at, result) VALUES
        (1, 'L4', '2025-10-27T15:00:00Z', 'repeat'), (2, 'L4', '2025-11-03T15:59:59Z', 'clean'), (3, 'L4', '2025-11-03T16:00:00Z', 'clean')";
    execute(&lab.agent, "work.db", rows);
    lab.cli(&["backfill", "monday", "--from", "2025-11-01 00:00", "--to", "2025-11-11 00:00"]).ok();
    let [first, second] = [0, 1].map(|index| ended_run(&lab, "monday", index)["result"].clone());
    assert_eq!(first["period"], json!({"since": "2025-10-27T15:00:00Z", "until": "2025-11-03T16:00:00Z"}));
    assert_eq!(second["period"]["since"], first["period"]["until"]);
    assert_eq!([&first["families"][1]["chances"], &second["families"][1]["chances"]], [2, 1]);
    assert_eq!(second["families"][1]["previous"]["rate"], 0.5);
}

#[test]
fn past_its_deadline_the_operator_is_told_and_gets_no_report_from_old_data() {
    let (lab, phone) = lab("");
    lab.cli(&["snapshot", "firefly/work"]).ok();
    take_agent_offline(&lab);
    lab.job("monday", &format!("{REPORT}cron = '*/2 * * * * *'\ndeadline = '500ms'"));
    let message = phone.hears("firefly, which is offline");
    assert!(message.starts_with("monday: no result") && message.contains("deadline"), "{message}");
    assert!(lab.runs("monday").iter().all(|run| run["result"].is_null()));
}

#[test]
fn a_schedule_below_the_sections_and_a_log_with_no_json_are_errors() {
    let (lab, _phone) = lab("");
    lab.agent.configure("[stores.log]\npath = 'log.jsonl'");
    lab.agent.write("log.jsonl", "id,result\n1,repeat\n");
    lab.job("logged", &REPORT.replace("'firefly/work'", "'firefly/work', 'firefly/log'"));
    assert_ended(&lab.run("logged"), "failed", "no line is JSON");
    lab.job("stray", &format!("{REPORT}[sections]\nAll = 'SELECT 1'\ncron = '0 8 * * MON'"));
    lab.cli(&["check"]).exits(2).says("above its first [table]");
}
