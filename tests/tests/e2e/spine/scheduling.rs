//! Triggers, zones, windows, deadlines, retries and pauses.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use lantern_tests::{AGENT, Lab, wait_for};
use serde_json::{Value, json};

use super::fixtures::*;

#[test]
fn next_gives_every_known_case_across_clock_changes() {
    let lab = Lab::new();
    for case in cases(include_str!("../../../../jobs/tests/cases/schedule.jsonl")) {
        lab.job("case", &format!("{QUICK}cron = {}\ntimezone = {}", case["cron"], case["timezone"]));
        assert_eq!(lab.json(&["next", "case", "--from", text(&case["from"]), "--count", "6"]), case["due"], "{case}");
    }
}

#[test]
fn next_reads_each_form_of_trigger_strictly_after_the_given_time() {
    let lab = Lab::new();
    for (trigger, due) in [
        ("every = '15 minutes'", ["2040-01-01T00:15:00Z", "2040-01-01T00:30:00Z"].as_slice()),
        ("every = '7d'", &["2040-01-05T00:00:00Z", "2040-01-12T00:00:00Z"]),
        ("cron = '*/20 * * * * *'", &["2040-01-01T00:00:20Z", "2040-01-01T00:00:40Z"]),
        ("cron = '0 8 * jan-mar MON'", &["2040-01-02T08:00:00Z", "2040-01-09T08:00:00Z"]),
        ("cron = '0 0 L * *'", &["2040-01-31T00:00:00Z", "2040-02-29T00:00:00Z"]),
        ("cron = '0 0 * * FRI#2'", &["2040-01-13T00:00:00Z", "2040-02-10T00:00:00Z"]),
        ("cron = '0 0 3 * MON'", &["2040-01-02T00:00:00Z", "2040-01-03T00:00:00Z"]),
        ("cron = '@weekly'", &["2040-01-08T00:00:00Z", "2040-01-15T00:00:00Z"]),
        ("at = '2040-10-12 03:30'\ntimezone = 'Asia/Tokyo'", &["2040-10-11T18:30:00Z"]),
        ("at = 2040-10-12T03:30:00+02:00", &["2040-10-12T01:30:00Z"]),
        ("", &[]),
    ] {
        lab.job("case", &format!("{QUICK}{trigger}"));
        assert_eq!(
            lab.json(&["next", "case", "--from", "2040-01-01T00:00:00Z", "--count", "2"]),
            json!(due),
            "{trigger}"
        );
    }
}

#[test]
fn a_zone_comes_from_the_job_else_lantern_toml_else_the_machine() {
    let lab = Lab::new();
    let next = || lab.json(&["next", "noon", "--from", "2040-01-01 00:00", "--count", "1"])[0].clone();
    lab.bench.write("lantern.toml", format!("listen = '{}'", lab.listen()));
    lab.bench.set_env("TZ", "Asia/Tokyo");
    lab.job("noon", &format!("{QUICK}cron = '0 12 * * *'"));
    assert_eq!(next(), "2040-01-01T03:00:00Z");
    lab.bench.configure("timezone = 'Europe/Berlin'");
    assert_eq!(next(), "2040-01-01T11:00:00Z");
    lab.job("noon", &format!("{QUICK}cron = '0 12 * * *'\ntimezone = 'America/New_York'"));
    assert_eq!(next(), "2040-01-01T17:00:00Z");
}

#[test]
fn each_due_time_gets_one_run_that_is_never_early_and_never_in_the_past() {
    let lab = Lab::bench_only();
    let written = Timestamp::now();
    let script = on_bench("echo $LANTERN_SCHEDULED_AT $(date +%s%3N) >> clock");
    lab.job("every", &format!("{script}every = '300ms'"));
    lab.job("cron", &format!("{script}cron = '* * * * * *'"));
    for (job, step_ms) in [("every", 300), ("cron", 1000)] {
        let runs = lab.wait_runs(job, "two successes", |runs| in_state(runs, "succeeded").len() >= 2);
        assert_every_due_time(&runs, step_ms);
        assert!(time(&runs[0]["scheduled_at"]) > written);
    }
    for (due, seen_ms) in lab.bench.read("clock").lines().map(|line| line.split_once(' ').unwrap()) {
        assert!(seen_ms.parse::<i64>().unwrap() >= time(&due.into()).as_millisecond(), "{due} ran at {seen_ms}");
    }
}

#[test]
fn an_at_job_runs_once_even_across_a_restart() {
    let lab = Lab::bench_only();
    let at = set_one_off(&lab, "once", QUICK);
    let runs = lab.wait_runs("once", "a success", |runs| in_state(runs, "succeeded").len() == 1);
    assert_eq!(time(&runs[0]["scheduled_at"]), at);
    assert!(time(&runs[0]["started_at"]) >= at);
    lab.bench.kill();
    lab.start_bench();
    let status = lab.job_status("once").unwrap();
    assert_eq!([&status["next_at"], &status["error"]], [&Value::Null; 2]);
    assert_eq!(lab.runs("once"), runs);
    lab.cli(&["check"]).ok();
}

#[test]
fn after_follows_each_success_by_each_delay_and_no_failure() {
    let lab = Lab::bench_only();
    lab.job("trial", &on_bench("test -e pass"));
    lab.job("follow", &format!("{QUICK}overlap = 'queue'\nafter = {{ job = 'trial', delay = ['200ms', '700ms'] }}"));
    assert_eq!(lab.run("trial")["state"], "failed");
    assert_eq!(lab.job_status("follow").unwrap()["next_at"], Value::Null);
    lab.bench.write("pass", "");
    let ends = [lab.run("trial"), lab.run("trial")].map(|run| time(&run["finished_at"]).as_millisecond());
    let mut expected: Vec<i64> = ends.iter().flat_map(|end| [end + 200, end + 700]).collect();
    expected.sort();
    expected.dedup();
    let runs = lab.wait_runs("follow", "all four", |runs| in_state(runs, "succeeded").len() == expected.len());
    assert_eq!(runs.iter().map(|run| time(&run["scheduled_at"]).as_millisecond()).collect::<Vec<_>>(), expected);
}

#[test]
fn a_delay_that_has_begun_survives_a_restart() {
    let lab = Lab::bench_only();
    lab.job("trial", QUICK);
    lab.job("follow", &format!("{QUICK}after = {{ job = 'trial', delay = '24h' }}"));
    let due = time(&lab.run("trial")["finished_at"]) + SignedDuration::from_hours(24);
    lab.bench.kill();
    lab.start_bench();
    assert_eq!(time(&lab.job_status("follow").unwrap()["next_at"]), due);
}

#[test]
fn at_with_after_runs_once_when_both_hold() {
    let lab = Lab::bench_only();
    lab.job("trial", QUICK);
    lab.job("far", &format!("{QUICK}at = '2040-01-01T00:00:00Z'\nafter = {{ job = 'trial' }}"));
    wait_until(set_one_off(&lab, "near", &format!("{QUICK}after = {{ job = 'trial', delay = '100ms' }}\n")));
    assert!(lab.runs("near").is_empty());
    let end = time(&lab.run("trial")["finished_at"]);
    let runs = lab.wait_runs("near", "a success", |runs| in_state(runs, "succeeded").len() == 1);
    assert_eq!(time(&runs[0]["scheduled_at"]), end + SignedDuration::from_millis(100));
    lab.run("trial");
    assert_eq!(lab.job_status("near").unwrap()["next_at"], Value::Null);
    assert_eq!((lab.runs("near").len(), lab.runs("far").len()), (1, 0));
    assert_eq!(lab.job_status("far").unwrap()["next_at"], "2040-01-01T00:00:00Z");
}

/// A window of UTC between these numbers of hours from now.
fn window(opens: i64, closes: i64) -> String {
    let clock = |hours: i64| TimeZone::UTC.to_datetime(from_now(hours * 3_600_000)).strftime("%H:%M").to_string();
    format!("window = '{}-{}'\n", clock(opens), clock(closes))
}

#[test]
fn a_due_run_waits_for_its_window_and_a_newer_one_supersedes_it() {
    let lab = Lab::bench_only();
    lab.job("night", &format!("{QUICK}every = '300ms'\n{}", window(2, 4)));
    let superseded = |run: &&Value| text(&run["reason"]).contains("superseded");
    let runs = lab.wait_runs("night", "two superseded", |runs| runs.iter().filter(superseded).count() >= 2);
    let (newest, older) = runs.split_last().unwrap();
    assert_ended(newest, "waiting", "window");
    assert_eq!(in_state(older, "skipped").len(), older.len());
    lab.job("night", &format!("{QUICK}every = '300ms'\n{}", window(-1, -2)));
    lab.wait_runs("night", "a run in the open window", |runs| !in_state(runs, "succeeded").is_empty());
}

#[test]
fn a_run_that_cannot_start_by_its_deadline_is_skipped() {
    let lab = Lab::with_agent(&offered("note", "touch started"));
    lab.agent.stop();
    lab.wait_online(AGENT, false);
    lab.job("note", &(on_agent("note") + "every = '300ms'\ncatch_up = 'all'\ndeadline = '200ms'"));
    let runs = lab.wait_runs("note", "two skips", |runs| in_state(runs, "skipped").len() >= 2);
    for run in in_state(&runs, "skipped") {
        assert_ended(run, "skipped", "deadline");
        assert_eq!(run["started_at"], Value::Null);
    }
}

#[test]
fn a_failure_is_retried_after_a_pause_within_one_run() {
    let lab = Lab::with_agent(&offered("flaky", "date +%s%3N >> started; test $(wc -l < started) -ge 2"));
    lab.job("flaky", &(on_agent("flaky") + "retries = 5"));
    let run = lab.run("flaky");
    assert_eq!([&run["state"], &run["attempt"], &run["exit_code"]], [&json!("succeeded"), &json!(2), &json!(0)]);
    let starts: Vec<i64> = started(&lab.agent).iter().map(|ms| ms.parse().unwrap()).collect();
    assert!(starts.len() == 2 && starts[1] - starts[0] >= 500, "{starts:?}");
    assert_eq!(lab.runs("flaky").len(), 1);
}

#[test]
fn retries_run_out_and_the_default_is_none() {
    let lab = Lab::bench_only();
    for (keys, attempts) in [("", 1), ("retries = 1", 2)] {
        let name = format!("fails-{attempts}");
        lab.job(&name, &(on_bench("echo $LANTERN_RUN_ID >> started; exit 7") + keys));
        let run = lab.run(&name);
        assert_eq!(
            [&run["state"], &run["attempt"], &run["exit_code"]],
            [&json!("failed"), &json!(attempts), &json!(7)]
        );
        assert_eq!(started(&lab.bench).iter().filter(|id| run["id"] == **id).count(), attempts);
    }
}

#[test]
fn a_pause_records_due_times_as_skipped_and_outlasts_a_restart() {
    let lab = Lab::bench_only();
    lab.job("tick", &format!("{QUICK}every = '200ms'\ncatch_up = 'all'"));
    lab.cli(&["pause", "tick"]).ok();
    let paused = Timestamp::now();
    lab.bench.kill();
    lab.start_bench();
    assert_eq!(lab.job_status("tick").unwrap()["paused"], true);
    wait_until(from_now(500));
    let resumed = Timestamp::now();
    lab.cli(&["resume", "tick"]).ok();
    assert_eq!(lab.job_status("tick").unwrap()["paused"], false);
    let ran_again = |run: &Value| run["state"] == "succeeded" && time(&run["scheduled_at"]) > resumed;
    let runs = lab.wait_runs("tick", "a run after the pause", |runs| runs.iter().any(ran_again));
    assert_every_due_time(&runs, 200);
    let during = runs.iter().filter(|run| (paused..resumed).contains(&time(&run["scheduled_at"])));
    assert!(during.inspect(|run| assert_ended(run, "skipped", "paused")).count() >= 2);
}

#[test]
fn a_pause_leaves_a_running_run_alone_and_a_timed_one_ends_by_itself() {
    let lab = Lab::bench_only();
    lab.job("hold", &(on_bench(HOLD) + "every = '200ms'"));
    wait_for("the start", || !started(&lab.bench).is_empty());
    lab.cli(&["pause", "hold", "--for", "1s"]).ok();
    lab.bench.write("go", "");
    lab.wait_state(&started(&lab.bench)[0], "succeeded");
    wait_for("the next start", || started(&lab.bench).len() > 1);
    assert_eq!(lab.job_status("hold").unwrap()["paused"], false);
    assert!(lab.runs("hold").iter().any(|run| text(&run["reason"]).contains("paused")));
}
