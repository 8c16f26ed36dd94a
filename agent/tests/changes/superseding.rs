//! The latest order wins, and one that it makes wrong or needless ends as superseded.

use std::thread::JoinHandle;

use lantern_agent::changes::Order;
use lantern_base::state::State;
use lantern_base::stop::Stop;
use lantern_jobs::change::Change;

use crate::machine::*;

fn waiting(machine: &Machine, order: Order) -> JoinHandle<Change> {
    machine.write("busy", "");
    machine.begin_until(order, &Stop::never(), "it is busy")
}

#[track_caller]
fn assert_superseded(older: JoinHandle<Change>, by: &Change) -> Change {
    let older = older.join().unwrap();
    assert_ended(&older, State::Cancelled, &format!("superseded by change {}", by.id));
    assert_eq!(older.facts["superseded_by"], *by.id);
    older
}

#[test]
fn a_waiting_set_neither_overrides_a_forced_one_nor_ends_its_timer() {
    for (value, restarts) in [("2", 1), ("0", 0)] {
        let machine = Machine::with(&[("\"broken\"]", "2]")]);
        let older = waiting(&machine, set("antecedent", "1"));
        let newer = machine.ok(forced(set_for("antecedent", value, "1h")));
        assert_superseded(older, &newer);
        assert_eq!((&*machine.value("antecedent"), machine.restarts()), (value, restarts));
        assert!(machine.record(&newer.id).revert_at.is_some());
    }
}

#[test]
fn every_kind_of_order_for_a_flag_supersedes_every_other() {
    let kinds: [fn(&Change) -> Order; 3] = [|_| set("antecedent", "0"), |_| restore("antecedent"), undo];
    for older in kinds {
        for newer in kinds {
            let machine = Machine::new();
            let first = machine.ok(set("antecedent", "1"));
            let older = waiting(&machine, older(&first));
            assert_superseded(older, &machine.ok(forced(newer(&first))));
            assert_eq!((&*machine.value("antecedent"), machine.restarts()), ("0", 2));
        }
    }
}

#[test]
fn of_two_sets_that_wait_only_the_later_is_made() {
    let machine = Machine::with(&[("\"broken\"]", "2]")]);
    let older = waiting(&machine, set("antecedent", "1"));
    let newer = waiting(&machine, set("antecedent", "2"));
    machine.remove("busy");
    assert_superseded(older, &newer.join().unwrap());
    assert_eq!((&*machine.value("antecedent"), machine.restarts()), ("2", 1));
}

#[test]
fn an_order_goes_on_if_the_later_one_fails_or_is_cancelled() {
    let machine = Machine::new();
    let older = waiting(&machine, set("antecedent", "1"));
    machine.ends(forced(set("antecedent", "broken")), State::Failed, "Rolled back");
    let stop = Stop::never();
    let cancelled = machine.begin_until(set("antecedent", "broken"), &stop, "it is busy");
    stop.cancel("Ctrl-C");
    assert_ended(&cancelled.join().unwrap(), State::Cancelled, "Ctrl-C");
    machine.remove("busy");
    assert_ended(&older.join().unwrap(), State::Succeeded, "restarted");
    assert_eq!(machine.value("antecedent"), "1");
}

#[test]
fn any_later_restart_of_the_service_ends_a_waiting_restart() {
    for newer in [restart(), set("antecedent", "1"), install(&[("extra", "extra\n")])] {
        for force in [true, false] {
            let machine = Machine::new();
            let older = waiting(&machine, restart());
            let newer = if force {
                machine.ok(forced(newer.clone()))
            } else {
                let newer = waiting(&machine, newer.clone());
                machine.remove("busy");
                newer.join().unwrap()
            };
            assert_superseded(older, &newer);
            assert_eq!(machine.restarts(), 1);
        }
    }
}

#[test]
fn a_waiting_restart_outlives_a_restart_that_failed_and_a_set_that_restarted_nothing() {
    let machine = Machine::new();
    let older = waiting(&machine, restart());
    machine.ok(forced(set("antecedent", "0")));
    machine.write("sick", "");
    machine.ends(forced(restart()), State::Failed, "health");
    machine.remove("sick");
    machine.remove("busy");
    assert_ended(&older.join().unwrap(), State::Succeeded, "restarted");
}

#[test]
fn a_waiting_set_is_still_made_after_a_forced_restart_or_another_flag_of_its_file() {
    let machine = Machine::new();
    let older = waiting(&machine, set("antecedent", "1"));
    machine.ok(forced(restart()));
    machine.ok(set("verbose", "1"));
    machine.remove("busy");
    assert_ended(&older.join().unwrap(), State::Succeeded, "restarted");
    assert_eq!((&*machine.value("antecedent"), machine.read("running")), ("1", machine.loadable()));
}

#[test]
fn a_waiting_install_is_superseded_whole_by_a_later_one_of_any_of_its_files() {
    let machine = Machine::new();
    let older = waiting(&machine, install(&[("reason", "older\n"), ("extra", "extra\n")]));
    let older = assert_superseded(older, &machine.ok(forced(install(&[("reason", "newer\n")]))));
    assert!(older.outcome.contains("order extra again"), "{}", older.outcome);
    assert_eq!(machine.read("running"), format!("{ENV}newer\n"));
}

#[test]
fn a_flag_and_an_install_of_its_file_supersede_each_other() {
    let machine = Machine::with(&[("app/extra.py", "app/reason.env")]);
    let older = waiting(&machine, install(&[("extra", "FLAG=0\n")]));
    assert_superseded(older, &machine.ok(set("verbose", "1")));
    let older = waiting(&machine, set("antecedent", "1"));
    assert_superseded(older, &machine.ok(forced(install(&[("extra", "FLAG=0\n")]))));
    assert_eq!(machine.read("app/reason.env"), "FLAG=0\n");
}

#[test]
fn a_set_of_several_is_superseded_whole_and_names_what_was_not_set() {
    let machine = Machine::new();
    let older = waiting(&machine, set_all(&[("antecedent", "1"), ("card", "off")], None));
    let older = assert_superseded(older, &machine.ok(set("card", "shadow")));
    assert!(older.outcome.contains("order antecedent again"), "{}", older.outcome);
    assert_eq!([machine.value("antecedent"), machine.value("card")], ["0", "shadow"]);
}

#[test]
fn waiting_orders_that_overlap_in_part_take_effect_in_the_order_given() {
    let machine = Machine::new();
    let older = waiting(&machine, set_all(&[("antecedent", "1"), ("card", "off")], None));
    let newer = waiting(&machine, set_all(&[("antecedent", "0"), ("limit", "3")], None));
    machine.remove("busy");
    assert_eq!([older, newer].map(|order| order.join().unwrap().state), [State::Succeeded; 2]);
    assert_eq!(["antecedent", "card", "limit"].map(|flag| machine.value(flag)), ["0", "off", "3"]);
}

#[test]
fn orders_that_overlap_in_a_ring_do_not_wait_for_each_other_for_ever() {
    let machine = Machine::new();
    let orders =
        [("1", "card", "off"), ("1", "limit", "3"), ("1", "card", "shadow")].map(|(antecedent, flag, value)| {
            waiting(&machine, set_all(&[("antecedent", antecedent), (flag, value)], None))
        });
    machine.remove("busy");
    assert_eq!(orders.map(|order| order.join().unwrap().state), [State::Cancelled, State::Succeeded, State::Succeeded]);
    assert_eq!(["card", "limit"].map(|flag| machine.value(flag)), ["shadow", "3"]);
}

#[test]
fn a_waiting_revert_is_superseded_by_a_set() {
    let machine = Machine::with(&[("\"broken\"]", "2]")]);
    machine.ok(set_for("antecedent", "1", "1ms"));
    machine.write("busy", "");
    let _timers = machine.timers();
    eventually("the revert to wait", || !machine.reverts().is_empty());
    let newer = machine.ok(forced(set("antecedent", "2")));
    eventually("the revert to end", || machine.reverts()[0].state.has_ended());
    assert_ended(&machine.reverts()[0], State::Cancelled, &format!("superseded by change {}", newer.id));
    assert_eq!(machine.value("antecedent"), "2");
}

#[test]
fn a_revert_does_not_supersede_an_order_that_waits() {
    let machine = Machine::new();
    let timed = machine.ok(set_for("card", "off", "1ms"));
    let order = waiting(&machine, set_all(&[("antecedent", "1"), ("card", "shadow")], None));
    let _timers = machine.timers();
    machine.await_revert_of(&timed);
    machine.remove("busy");
    assert_ended(&order.join().unwrap(), State::Succeeded, "set card from \"on\" to \"shadow\"");
}
