//! `--for`: the revert, and how later changes bear on its timer.

use lantern_base::state::State;

use crate::machine::*;

#[test]
fn a_timer_reverts_no_sooner_than_its_time_as_a_change_by_the_agent() {
    let machine = Machine::new();
    let _timers = machine.timers();
    let change = machine.submit(set_for("card", "off", "300ms")).unwrap();
    machine.await_revert_of(&change);
    let [revert] = &machine.reverts()[..] else { panic!("one revert") };
    assert_ended(revert, State::Succeeded, "byte-identical");
    assert!(revert.at >= change.revert_at.unwrap());
    assert_eq!((&*revert.by, revert.undoes.as_ref()), ("agent", Some(&change.id)));
    assert_eq!(
        (machine.record(&change.id).undone_by, &*machine.read("app/card.json")),
        (Some(revert.id.clone()), CARD)
    );
}

#[test]
fn a_timer_outlives_the_agent_the_master_switch_a_broken_policy_and_its_backup() {
    let mut machine = Machine::new();
    let change = machine.ok(set_for("antecedent", "1", "1ms"));
    machine.write("OFF", "");
    machine.write("agent.toml", "[broken");
    machine.remove(&change.backups[0]);
    machine.start_again();
    machine.changes.recover(None);
    let _timers = machine.timers();
    machine.await_revert_of(&change);
    assert_eq!(machine.read("running"), format!("{ENV}old\n"));
}

#[test]
fn a_stuck_revert_stays_overdue_on_one_record_and_delays_no_other() {
    let machine = Machine::with(&[("\"60s\"", "\"0s\"")]);
    let stuck = machine.ok(set_for("antecedent", "1", "1ms"));
    machine.write("busy", "");
    let _timers = machine.timers();
    eventually("several tries", || machine.read("probes").len() > 4);
    let [revert] = &machine.reverts()[..] else { panic!("one revert") };
    assert_eq!((revert.state, machine.record(&stuck.id).revert_at), (State::Waiting, stuck.revert_at));
    assert!(revert.revision <= 3, "{revert:?}");
    machine.await_revert_of(&machine.submit(set_for("card", "off", "1ms")).unwrap());
    assert_eq!([machine.value("card"), machine.value("antecedent")], ["on", "1"]);
    machine.remove("busy");
    machine.await_revert_of(&stuck);
    assert_eq!((machine.record(&revert.id).state, machine.reverts().len()), (State::Succeeded, 2));
}

#[test]
fn a_revert_tries_again_until_a_malformed_file_is_mended() {
    let machine = Machine::new();
    let change = machine.ok(set_for("card", "off", "1ms"));
    machine.write("app/card.json", "{");
    let _timers = machine.timers();
    eventually("a failed try", || machine.reverts().iter().any(|revert| revert.outcome.contains("overdue")));
    machine.write("app/card.json", r#"{"mode": "off", "new": 1}"#);
    machine.await_revert_of(&change);
    assert_eq!((&*machine.read("app/card.json"), machine.reverts().len()), (r#"{"mode": "on", "new": 1}"#, 1));
}

#[test]
fn a_revert_that_fails_health_is_rolled_back_and_stays_overdue() {
    let machine = Machine::new();
    let change = machine.ok(set_for("antecedent", "1", "1ms"));
    machine.write("sick", "");
    let timers = machine.timers();
    eventually("a failed try", || machine.reverts().iter().any(|revert| revert.outcome.contains("overdue")));
    drop(timers);
    assert_eq!((machine.record(&change.id).revert_at, &*machine.value("antecedent")), (change.revert_at, "1"));
    machine.remove("sick");
    let _timers = machine.timers();
    machine.await_revert_of(&change);
    assert_eq!((&*machine.read("app/reason.env"), machine.reverts().len()), (ENV, 1));
}

#[test]
fn a_revert_never_overwrites_a_value_that_something_else_chose() {
    let machine = Machine::new();
    let change = machine.ok(set_for("card", "off", "1ms"));
    machine.write("app/card.json", r#"{"mode": "shadow"}"#);
    let _timers = machine.timers();
    machine.await_revert_of(&change);
    assert_ended(&machine.reverts()[0], State::Failed, "now it is \"shadow\"");
    assert_eq!(machine.value("card"), "shadow");
}

#[test]
fn a_second_timed_set_takes_the_timer_over_and_goes_back_to_the_start() {
    for second_value in ["off", "shadow"] {
        let machine = Machine::new();
        let first = machine.ok(set_for("card", "off", "1h"));
        let second = machine.ok(set_for("card", second_value, "1ms"));
        assert_eq!(machine.record(&first.id).revert_at, None);
        let _timers = machine.timers();
        machine.await_revert_of(&second);
        assert_eq!((&*machine.read("app/card.json"), machine.records.open_ones().unwrap()), (CARD, vec![]));
    }
}

#[test]
fn a_later_word_on_the_flag_ends_its_timer_and_undoing_that_brings_the_timer_back() {
    let machine = Machine::new();
    let timed = machine.ok(set_for("card", "off", "1h"));
    let runs = || machine.record(&timed.id).revert_at.is_some();
    machine.ok(set("limit", "3"));
    assert!(runs());
    for order in [set("card", "off"), set("card", "shadow"), set_for("card", "on", "2h"), restore("card"), undo(&timed)]
    {
        let later = machine.ends(order, State::Succeeded, "ends the timer");
        assert!(!runs());
        machine.ends(undo(&later), State::Succeeded, "runs again");
        assert_eq!((runs(), machine.records.open_ones().unwrap().len(), &*machine.value("card")), (true, 1, "off"));
    }
}

#[test]
fn making_the_value_permanent_cancels_a_revert_that_is_waiting() {
    let machine = Machine::new();
    machine.ok(set_for("antecedent", "1", "1ms"));
    machine.write("busy", "");
    let _timers = machine.timers();
    eventually("the revert to wait", || !machine.reverts().is_empty());
    machine.ok(set("antecedent", "1"));
    eventually("the revert to end", || machine.reverts()[0].state == State::Cancelled);
    assert_eq!((&*machine.value("antecedent"), machine.restarts()), ("1", 1));
}
