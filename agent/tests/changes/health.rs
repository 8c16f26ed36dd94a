//! `health_hold`: a service is healthy only once it has stayed so.

use lantern_base::state::State;

use crate::machine::*;

#[test]
fn a_service_that_starts_and_then_crashes_is_rolled_back_by_default() {
    let machine = Machine::with(&[("health_hold = \"0s\"", "")]);
    machine.write("health.sh", "echo >> asked; test $(wc -l < asked) -lt 3");
    let change = machine.ends(set("antecedent", "1"), State::Failed, "short of its `health_hold` of 5s");
    assert_ended(&change, State::Failed, "did not pass its health check");
    assert_eq!(machine.read("app/reason.env"), ENV);
}

#[test]
fn a_break_within_the_wait_starts_the_hold_again() {
    let patient = ("health_wait = \"0s\"", "health_wait = \"60s\"");
    let machine = Machine::with(&[patient, ("health_hold = \"0s\"", "health_hold = \"300ms\"")]);
    machine.write("health.sh", "date +%s%3N >> asked; test $(wc -l < asked) -ne 2");
    machine.ends(restart(), State::Succeeded, "healthy");
    let asked: Vec<u64> = machine.read("asked").lines().map(|time| time.parse().unwrap()).collect();
    assert!(asked[asked.len() - 1] - asked[2] >= 300, "{asked:?}");
}

#[test]
fn a_hold_may_end_after_the_wait() {
    let machine = Machine::with(&[("health_hold = \"0s\"", "health_hold = \"200ms\"")]);
    machine.ends(restart(), State::Succeeded, "healthy");
}
