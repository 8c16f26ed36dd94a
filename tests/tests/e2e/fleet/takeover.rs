//! Losing the leader or the database. With `--nocapture`, each test prints how long the gap was.

use jiff::Timestamp;
use lantern_tests::{Machine, Program, processes, wait_for, wait_for_some};

use super::pair::Pair;
use crate::experiments::rig;

fn wait_to_stand_by(old_leader: &Machine) {
    wait_for("the old leader to stand by", || old_leader.log().contains("it is a standby"));
}

#[test]
fn the_standby_takes_over_from_a_killed_leader_and_every_command_line_finds_it() {
    let Some(pair) = Pair::start() else { return };
    let laptop = pair.lab.machine(Program::Lantern, "laptop");
    laptop.cli(&["join", &pair.lab.invite(&["laptop", "--operator"])]).ok();
    let held = pair.get_busy();
    pair.standby.cli(&["status"]).ok();
    let fault = Timestamp::now();
    pair.lab.bench.kill();
    laptop.cli(&["status"]).ok();
    pair.wait_for_dispatch("kill -9", fault, Some(&pair.standby));
    pair.settle(&held, &pair.lab.bench);

    pair.lab.bench.start();
    wait_to_stand_by(&pair.lab.bench);
    for asked in [&laptop, &pair.standby, &pair.lab.bench] {
        assert!(asked.json(&["show", &held])["files_note"].is_null());
    }

    // The first leader has at most the start of the held run's log, and must not pass that off as all of it.
    pair.standby.stop();
    laptop.cli(&["logs", &held]).ok().says("the rest of its log").says(":17422");
}

#[test]
fn a_leader_that_is_stopped_hands_over() {
    let Some(pair) = Pair::start() else { return };
    let held = pair.get_busy();
    let fault = Timestamp::now();
    assert!(pair.lab.bench.stop().success());
    pair.wait_for_dispatch("SIGTERM", fault, Some(&pair.standby));
    pair.settle(&held, &pair.standby);
}

#[test]
fn a_paused_leader_does_nothing_when_it_wakes_and_can_lead_again_later() {
    let Some(pair) = Pair::start() else { return };
    let held = pair.get_busy();
    let fault = Timestamp::now();
    pair.lab.bench.freeze();
    pair.wait_for_dispatch("SIGSTOP", fault, Some(&pair.standby));
    pair.lab.cli(&["status"]).ok();
    pair.lab.bench.thaw();
    wait_to_stand_by(&pair.lab.bench);

    let fault = Timestamp::now();
    pair.standby.kill();
    pair.wait_for_dispatch("kill -9 of the second leader", fault, Some(&pair.lab.bench));
    pair.settle(&held, &pair.standby);
}

#[test]
fn a_leader_that_is_paused_inside_a_transaction_does_not_block_the_standby() {
    let Some(pair) = Pair::start() else { return };
    let held = pair.get_busy();
    let any = |state: &str| pair.query(&format!("SELECT count(*) FROM pg_stat_activity WHERE {state}")) != "0";
    let mut fault = Timestamp::now();
    // Each transaction reads `notes` just after it has locked the lease, so a lock there holds it inside.
    wait_for("a pause inside a transaction", || {
        let _lock = pair.postgres.spawn_sql(&pair.url, "BEGIN; LOCK notes; SELECT pg_sleep(90)");
        wait_for("the leader to meet the lock", || any("wait_event = 'relation' AND usename = 'lantern'"));
        fault = Timestamp::now();
        pair.lab.bench.freeze();
        pair.query("SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE query LIKE 'BEGIN; LOCK%'");
        let inside = any("backend_xid IS NOT NULL AND usename = 'lantern' AND state = 'idle in transaction'");
        if !inside {
            pair.lab.bench.thaw();
        }
        inside
    });
    pair.wait_for_dispatch("SIGSTOP inside a transaction", fault, Some(&pair.standby));
    assert!(pair.postgres.log().contains("idle-in-transaction timeout"));
    pair.lab.bench.thaw();
    wait_to_stand_by(&pair.lab.bench);
    pair.settle(&held, &pair.lab.bench);
}

#[test]
fn a_leader_that_is_cut_off_from_the_database_lets_go_of_its_agents() {
    let Some(pair) = Pair::start() else { return };
    let held = pair.get_busy();
    let fault = Timestamp::now();
    pair.cable.silence();
    pair.wait_for_dispatch("leader cut off from the database", fault, Some(&pair.standby));
    pair.lab.cli(&["status"]).ok();
    pair.cable.resume();
    wait_to_stand_by(&pair.lab.bench);
    pair.settle(&held, &pair.lab.bench);
}

#[test]
fn nothing_is_lost_while_the_database_restarts_or_is_down() {
    let Some(pair) = Pair::start() else { return };
    let held = pair.get_busy();
    pair.postgres.restart();
    pair.wait_for_dispatch("PostgreSQL restarted", Timestamp::now(), None);

    pair.postgres.crash();
    pair.lab.agent.write("release", "");
    wait_for("the held run to end on the agent", || pair.lab.agent.has("done"));
    for asked in [&pair.lab.bench, &pair.standby] {
        for command in [&["status"][..], &["run", "fails"], &["runs"], &["invite", "x"], &["verify"], &["backup", "b"]]
        {
            asked.cli(command).exits(3).says("ledger");
        }
    }
    // It starts without the database too, and waits for it.
    pair.standby.kill();
    pair.standby.start();
    pair.postgres.restart();
    pair.wait_for_dispatch("PostgreSQL back after a crash", Timestamp::now(), None);
    pair.settle(&held, &pair.lab.bench);
    assert!(pair.standby.is_running() && pair.lab.bench.is_running());
}

const HOLD_ON_BENCH: &str =
    "kind = 'command'\nargv = ['sh', '-c', 'echo $$ > pid; until [ -e release ]; do sleep 0.2; done; touch done']";

#[test]
fn work_on_the_bench_outlasts_a_lost_database_but_is_ended_after_a_takeover() {
    let Some(pair) = Pair::start() else { return };
    let Pair { lab, postgres, .. } = &pair;
    pair.job("local", HOLD_ON_BENCH);
    let start = || {
        let id = lab.detach("local");
        let pid = wait_for_some("the program to start", || lab.bench.read("pid").trim().parse().ok());
        lab.bench.remove("pid");
        (id, pid)
    };
    let (kept, _) = start();
    postgres.stop();
    lab.bench.write("release", "");
    wait_for("the program to end", || lab.bench.has("done"));
    postgres.restart();
    wait_for("the coordinator to serve again", || lab.cli(&["status"]).status == Some(0));
    lab.wait_state(&kept, "succeeded");

    lab.bench.remove("release");
    let (lost, pid) = start();
    pair.start_standby();
    lab.bench.freeze();
    pair.wait_for_standby_to_lead();
    lab.bench.thaw();
    wait_for("the program to be ended", || !processes::is_alive(pid));
    lab.wait_state(&lost, "lost");
}

#[test]
fn a_coordinator_that_is_restarted_does_not_wait_for_its_own_lease() {
    let Some(pair) = Pair::start() else { return };
    pair.lab.bench.kill();
    pair.query("UPDATE lease SET expires_ms = expires_ms + 3600000");
    pair.lab.start_bench();
}

#[test]
fn a_standby_that_takes_over_has_an_experiments_flag_put_back() {
    let Some(pair) = Pair::start() else { return };
    let lab = &pair.lab;
    rig::furnish_bench(&lab.bench);
    rig::furnish_agent(&lab.agent);
    pair.job("trial", rig::JOB);
    lab.cli(&["freeze", "trial"]).ok();
    pair.start_standby();
    let run = rig::in_treated_arm(lab);
    lab.bench.kill();
    pair.wait_for_standby_to_lead();
    rig::await_back(lab);
    assert_eq!(pair.standby.json(&["show", &run])["state"], "lost");
}
