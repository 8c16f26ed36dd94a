//! Records of version 1, in which a change had one flag and one set of links to other changes.

use lantern_base::state::State;
use lantern_jobs::change::Change;
use serde_json::json;

use crate::machine::*;

/// Stores the changes as an agent of version 1 did, and starts a new agent on them.
fn store_as_version_1(machine: &mut Machine, changes: &[&Change]) {
    for change in changes {
        let mut record = machine.records.get(&change.id).unwrap().unwrap();
        let detail = record.detail.as_object_mut().unwrap();
        let edit = detail["edits"][0].as_object_mut().unwrap();
        let links = edit.remove("links").unwrap();
        edit["target"].as_object_mut().unwrap().remove("restart");
        for link in ["extends", "reverses", "ended_timers"] {
            detail.insert(link.into(), links[link].clone());
        }
        detail.remove("timer_ended_by");
        let spared = detail.remove("spared_services").unwrap();
        if detail["services"] == json!([]) {
            detail["services"] = spared;
        }
        detail["version"] = json!(1);
        machine.records.save(&mut record).unwrap();
    }
    machine.start_again();
}

#[test]
fn an_old_timer_goes_back_past_the_one_that_it_extended_and_restarts_its_service() {
    let mut machine = Machine::new();
    let first = machine.ok(set_for("antecedent", "1", "1h"));
    let second = machine.ok(set_for("antecedent", "1", "1ms"));
    store_as_version_1(&mut machine, &[&first, &second]);
    let _timers = machine.timers();
    machine.await_revert_of(&second);
    assert_eq!((machine.read("running"), machine.restarts()), (format!("{ENV}old\n"), 2));
}

#[test]
fn an_old_undo_still_counts_and_undoing_it_brings_the_timer_back() {
    let mut machine = Machine::new();
    let timed = machine.ok(set_for("card", "off", "1h"));
    let undone = machine.ok(undo(&timed));
    store_as_version_1(&mut machine, &[&timed, &undone]);
    machine.ends(restore("card"), State::Failed, "nothing to restore");
    machine.ends(undo(&undone), State::Succeeded, "runs again");
    assert_eq!((machine.record(&timed.id).revert_at, &*machine.value("card")), (timed.revert_at, "off"));
}
