//! The wait for a safe restart, and the health check after it.

use lantern_agent::changes::Order;
use lantern_base::state::State;
use lantern_base::stop::Stop;

use crate::machine::*;

#[test]
fn a_change_waits_for_the_worker_and_holds_up_no_other_flag() {
    let machine = Machine::new();
    machine.write("busy", "");
    let waiting = machine.begin_until(set("antecedent", "1"), &Stop::never(), "reason to be idle (it is busy)");
    assert_eq!((&*machine.read("app/reason.env"), machine.restarts()), (ENV, 0));
    machine.ok(set("card", "off"));
    machine.ok(set("verbose", "1"));
    machine.remove("busy");
    assert_ended(&waiting.join().unwrap(), State::Succeeded, "restarted reason, and it is healthy");
    assert_eq!(machine.read("running"), "# why\r\nexport FLAG=\"1\"\r\nVERBOSE=1\r\nold\n");
}

#[test]
fn idleness_with_breaks_in_it_is_not_quiet() {
    let machine = Machine::with(&[("quiet = \"0s\"", "quiet = \"200ms\""), ("\"60s\"", "\"1s\"")]);
    machine.write("busy.sh", "if [ -e busy ]; then rm busy; else touch busy; exit 1; fi");
    machine.ends(restart(), State::TimedOut, "gave up after 1s");
    assert_eq!(machine.restarts(), 0);
}

#[test]
fn the_restart_comes_no_sooner_than_quiet() {
    let machine = Machine::with(&[("quiet = \"0s\"", "quiet = \"300ms\"")]);
    let began = std::time::Instant::now();
    machine.ok(restart());
    assert!(began.elapsed().as_millis() >= 300 && machine.read("probes").len() >= 2);
}

#[test]
fn a_busy_command_that_fails_or_hangs_never_counts_as_idle() {
    for (script, cause) in [("exit 2", "exited with status 2"), ("sleep 600", "`busy` command hangs")] {
        let machine = Machine::with(&[("\"60s\"", "\"100ms\"")]);
        machine.write("busy.sh", script);
        machine.ends(set("antecedent", "1"), State::TimedOut, cause);
        assert_eq!((&*machine.read("app/reason.env"), machine.restarts()), (ENV, 0));
    }
}

#[test]
fn ctrl_c_or_the_master_switch_cancels_the_wait_even_while_busy_hangs() {
    let machine = Machine::new();
    machine.write("busy.sh", "touch hanging; sleep 600");
    for cause in ["Ctrl-C", "master switch"] {
        let stop = Stop::never();
        let waiting = machine.begin(set("antecedent", "1"), &stop);
        eventually("the busy command", || machine.path("hanging").exists());
        if cause == "Ctrl-C" {
            stop.cancel(cause)
        } else {
            machine.write("OFF", "")
        }
        assert_ended(&waiting.join().unwrap(), State::Cancelled, cause);
        machine.remove("hanging");
    }
    assert_eq!((&*machine.read("app/reason.env"), machine.restarts()), (ENV, 0));
}

#[test]
fn ctrl_c_after_the_write_changes_nothing() {
    let mut machine = Machine::new();
    let stop = Stop::never();
    let raised = stop.clone();
    machine.observe(move |step| {
        if step == lantern_agent::changes::Step::Written {
            raised.cancel("Ctrl-C");
        }
    });
    assert_ended(&machine.begin(set("antecedent", "1"), &stop).join().unwrap(), State::Succeeded, "restarted");
}

#[test]
fn a_restart_waits_for_a_write_back() {
    let machine = Machine::new();
    let writing = machine.interlock.write("outcomes", &Stop::never()).unwrap();
    let waiting = machine.begin_until(restart(), &Stop::never(), "waiting for the write-back outcomes");
    assert_eq!(machine.restarts(), 0);
    drop(writing);
    assert_eq!((waiting.join().unwrap().state, machine.restarts()), (State::Succeeded, 1));
}

#[test]
fn force_skips_the_wait_and_is_recorded() {
    let machine = Machine::new();
    machine.write("busy", "");
    let _writing = machine.interlock.write("outcomes", &Stop::never()).unwrap();
    let change =
        machine.ends(Order { force: true, why: Some("stuck".into()), ..restart() }, State::Succeeded, "forced");
    assert_eq!((change.forced, change.why.as_deref(), machine.restarts()), (true, Some("stuck"), 1));
}

#[test]
fn health_may_take_a_while_to_pass() {
    let machine = Machine::with(&[("health_wait = \"0s\"", "health_wait = \"60s\"")]);
    machine.write("health.sh", "test -e warm || { touch warm; exit 1; }");
    machine.ends(restart(), State::Succeeded, "healthy");
}

#[test]
fn failed_health_puts_the_old_bytes_back_and_reports_both_outcomes() {
    let machine = Machine::new();
    let change = machine.ends(set_for("antecedent", "broken", "1h"), State::Failed, "did not pass its health check");
    assert_ended(&change, State::Failed, "(checked by digest); then restarted reason, and it is healthy");
    assert_eq!((&*machine.read("app/reason.env"), machine.restarts(), change.revert_at), (ENV, 2, None));
    machine.write("health.sh", "sleep 600");
    machine.ends(
        set("antecedent", "1"),
        State::Failed,
        "even then reason did not pass its health check within 0s: the command hung",
    );
    assert_eq!(machine.read("running"), format!("{ENV}old\n"));
}

#[test]
fn a_failed_restart_command_is_quoted_and_rolled_back() {
    let machine = Machine::new();
    machine.write("restart.sh", "echo no such unit >&2; exit 5");
    machine.ends(set("antecedent", "1"), State::Failed, "exited with status 5 (no such unit). Rolled back");
    assert_eq!(machine.read("app/reason.env"), ENV);
}

#[test]
fn a_daemon_that_the_restart_starts_lives_on() {
    let machine = Machine::new();
    let daemon = "(for _ in $(seq 600); do [ -e asked ] && break; sleep 0.1; done; echo output; touch alive) &";
    machine.write("restart.sh", daemon);
    machine.ok(restart());
    machine.write("asked", "");
    eventually("the daemon to answer", || machine.path("alive").exists());
}
