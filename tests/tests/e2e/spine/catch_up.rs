//! Due times that were missed while a side was down, and backfills.

use jiff::Timestamp;
use lantern_tests::{AGENT, Lab, wait_for};
use serde_json::Value;

use super::fixtures::*;

const STEP_MS: i64 = 250;
const POLICIES: [&str; 3] = ["all", "last", "none"];

/// Defines one job for each policy, named after it.
fn define(lab: &Lab, work: &str) {
    for policy in POLICIES {
        let key = if policy == "last" { String::new() } else { format!("catch_up = '{policy}'") };
        lab.job(policy, &format!("{work}every = '{STEP_MS}ms'\n{key}"));
    }
}

/// Checks what became of the due times between `down` and `up`, in which a side was surely down.
fn assert_caught_up(lab: &Lab, down: Timestamp, up: Timestamp, cause: &str) {
    for policy in POLICIES {
        let went_on = |run: &Value| time(&run["scheduled_at"]) >= up && run["state"] == "succeeded";
        let runs = lab.wait_runs(policy, "a later success", |runs| runs.iter().any(went_on));
        assert_every_due_time(&runs, STEP_MS);
        let missed: Vec<_> = runs.iter().filter(|run| (down..up).contains(&time(&run["scheduled_at"]))).collect();
        assert!(missed.len() >= 3);
        if policy == "all" {
            assert!(missed.iter().all(|run| run["state"] == "succeeded"), "{missed:#?}");
            assert!(missed.windows(2).all(|pair| time(&pair[0]["finished_at"]) <= time(&pair[1]["started_at"])));
        } else {
            let skipped = &missed[..missed.len() - usize::from(policy == "last")];
            // A stall of the coordinator may be the cause of some.
            skipped.iter().for_each(|run| assert_ended(run, "skipped", "missed"));
            assert!(skipped.iter().any(|run| text(&run["reason"]).contains(cause)), "{skipped:#?}");
        }
    }
}

#[test]
fn times_missed_by_the_coordinator_follow_the_policy() {
    let lab = Lab::bench_only();
    define(&lab, QUICK);
    lab.bench.kill();
    let down = Timestamp::now();
    let up = from_now(4 * STEP_MS);
    wait_until(up);
    lab.start_bench();
    assert_caught_up(&lab, down, up, "the coordinator was down");
}

#[test]
fn times_missed_by_the_agent_follow_the_policy() {
    let lab = Lab::with_agent(&offered("note", "true"));
    lab.agent.stop();
    lab.wait_online(AGENT, false);
    define(&lab, &on_agent("note"));
    let down = Timestamp::now();
    let up = from_now(4 * STEP_MS);
    wait_until(up);
    lab.start_agent();
    assert_caught_up(&lab, down, up, "offline");
}

#[test]
fn by_default_a_time_missed_by_the_coordinator_still_runs() {
    let lab = Lab::bench_only();
    lab.job("trial", QUICK);
    for policy in ["last", "none"] {
        lab.job(policy, &format!("{QUICK}catch_up = '{policy}'\nafter = {{ job = 'trial', delay = '2s' }}"));
    }
    let due = time(&lab.run("trial")["finished_at"]) + jiff::SignedDuration::from_secs(2);
    lab.bench.kill();
    let was_missed = Timestamp::now() < due;
    wait_until(due);
    lab.start_bench();
    let ended = |job| lab.wait_ended(text(&lab.wait_runs(job, "its run", |runs| runs.len() == 1)[0]["id"]));
    assert_eq!(time(&ended("last")["scheduled_at"]), due);
    // A machine that stalled for the whole delay has missed nothing.
    if was_missed {
        assert_eq!([&ended("last")["state"], &ended("none")["state"]], ["succeeded", "skipped"]);
    }
}

#[test]
fn past_a_thousand_missed_times_the_older_ones_share_a_row() {
    const DAY_MS: i64 = 86_400_000;
    let lab = Lab::bench_only();
    lab.job("daily", &format!("{QUICK}every = '1d'"));
    lab.bench.stop();
    // Simulates years of downtime, by moving back the time up to which the schedule was processed.
    let mark = from_now(-1500 * DAY_MS);
    execute(&lab.bench.path("ledger.db"), &format!("UPDATE jobs SET memory = json_set(memory, '$.mark', '{mark}')"));
    lab.start_bench();
    let runs =
        lab.wait_runs("daily", "the last time", |runs| runs.last().is_some_and(|run| run["state"] == "succeeded"));
    let (shared, separate) = runs.split_first().unwrap();
    assert!(separate.len() > 1000 && in_state(separate, "skipped").len() >= 1000);
    assert_every_due_time(separate, DAY_MS);
    let [first, last, next] = [&shared["result"]["first"], &shared["result"]["last"], &separate[0]["scheduled_at"]]
        .map(|due| time(due).as_millisecond() / DAY_MS);
    assert_eq!([first, last + 1], [mark.as_millisecond() / DAY_MS + 1, next]);
    assert_ended(shared, "skipped", &format!("{} due times", next - first));
}

const DAILY: &str = "cron = '0 0 1-5 MAR *'\ntimezone = 'Asia/Tokyo'\n";

fn backfill(lab: &Lab, from: &str, to: &str) -> lantern_tests::Outcome {
    lab.cli(&["backfill", "daily", "--from", from, "--to", to])
}

#[test]
fn a_backfill_runs_from_its_start_up_to_its_end_in_order_whatever_catch_up_and_deadline_say() {
    let lab = Lab::bench_only();
    lab.job("daily", &format!("{}{DAILY}catch_up = 'none'\ndeadline = '1s'", on_bench(ALONE)));
    backfill(&lab, "2020-03-01 00:00", "2020-03-04 00:00").ok();
    let runs = lab.wait_runs("daily", "three successes", |runs| in_state(runs, "succeeded").len() >= 3);
    let due: Vec<_> = runs.iter().map(|run| text(&run["scheduled_at"])).collect();
    assert_eq!(due, ["2020-02-29T15:00:00Z", "2020-03-01T15:00:00Z", "2020-03-02T15:00:00Z"]);
    assert_eq!(runs.iter().map(|run| text(&run["id"])).collect::<Vec<_>>(), started(&lab.bench));
    assert!(!lab.bench.has("clash"));
}

#[test]
fn a_backfill_never_runs_a_due_time_twice() {
    let lab = Lab::bench_only();
    lab.job("daily", &(on_bench(ALONE) + DAILY));
    backfill(&lab, "2020-03-01 00:00", "2020-03-03 00:00").ok();
    backfill(&lab, "2020-03-02 00:00", "2020-03-04 00:00").ok();
    let runs = lab.wait_runs("daily", "three successes", |runs| in_state(runs, "succeeded").len() >= 3);
    assert_eq!((runs.len(), started(&lab.bench).len()), (3, 3));
}

#[test]
fn a_backfill_runs_the_times_that_a_pause_skipped() {
    let lab = Lab::bench_only();
    lab.job("daily", &format!("{QUICK}every = '200ms'"));
    lab.cli(&["pause", "daily"]).ok();
    let paused = |runs: &[Value]| runs.iter().filter(|run| text(&run["reason"]).contains("paused")).cloned().collect();
    let skipped: Vec<Value> = paused(&lab.wait_runs("daily", "two skips", |runs| Vec::len(&paused(runs)) >= 2));
    backfill(&lab, text(&skipped[0]["scheduled_at"]), text(&skipped[1]["scheduled_at"])).ok();
    lab.wait_state(text(&skipped[0]["id"]), "succeeded");
    lab.wait_state(text(&skipped[1]["id"]), "skipped");
    assert_every_due_time(&lab.runs("daily"), 200);
}

#[test]
fn a_backfill_goes_together_under_allow() {
    let lab = Lab::bench_only();
    lab.job("daily", &format!("{}{DAILY}overlap = 'allow'", on_bench(HOLD)));
    backfill(&lab, "2020-03-01 00:00", "2020-03-04 00:00").ok();
    wait_for("three at once", || started(&lab.bench).len() == 3);
}

#[test]
fn a_backfill_that_makes_no_sense_is_refused() {
    let lab = Lab::bench_only();
    lab.job("daily", &format!("{QUICK}{DAILY}"));
    lab.job("manual", QUICK);
    backfill(&lab, "2020-03-04 00:00", "2020-03-01 00:00").exits(2).says("--from");
    backfill(&lab, "2090-03-01 00:00", "2090-03-04 00:00").exits(2).says("future");
    backfill(&lab, "03/01/2020", "2020-03-04 00:00").exits(2).says("03/01/2020");
    lab.cli(&["backfill", "manual", "--from", "2020-03-01", "--to", "2020-03-04"]).exits(2).says("cron");
    assert_eq!(lab.json(&["runs"]), serde_json::json!([]));
}
