//! One set of several flags: one change, whose flags can go separate ways afterwards.

use lantern_base::state::State;
use proptest::prelude::*;
use serde_json::json;

use crate::machine::*;

const BOTH: [(&str, &str); 2] = [("card", "off"), ("limit", "5")];

fn values(machine: &Machine) -> [String; 2] {
    [machine.value("card"), machine.value("limit")]
}

#[test]
fn flags_in_several_files_cost_one_restart_and_one_backup_a_file_and_are_undone_together() {
    let machine = Machine::with(&[("values = [0, 1] }", "values = [0, 1], restart = \"reason\" }")]);
    let before = machine.app();
    let change = machine.ok(set_all(&[("antecedent", "1"), ("card", "off"), ("verbose", "1"), ("switch", "on")], None));
    assert_eq!((machine.restarts(), machine.read("running")), (1, machine.loadable()));
    assert_eq!(change.names, ["antecedent", "card", "verbose", "switch"]);
    assert_eq!(change.names.iter().map(|flag| machine.value(flag)).collect::<Vec<_>>(), ["1", "off", "1", "on"]);
    assert_eq!(change.backups.iter().map(|path| machine.read(path)).collect::<Vec<_>>(), [ENV, CARD]);
    assert_eq!(change.facts["flags"]["verbose"], json!({ "was": null, "value": "1" }));

    let after = machine.app();
    let undone = machine.ends(undo(&change), State::Succeeded, "byte-identical");
    assert_eq!((machine.app(), machine.restarts()), (before, 2));
    machine.ok(undo(&undone));
    assert_eq!((machine.app(), machine.record(&change.id).undone_by), (after, None));
}

#[test]
fn one_bad_flag_leaves_all_of_them_unset() {
    let machine = Machine::new();
    let before = machine.app();
    for (flag, value, cause) in [("limit", "4", "use one of"), ("cart", "on", "no flag"), ("card", "on", "twice")] {
        let error = machine.submit(set_all(&[("card", "off"), (flag, value)], None)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    machine.ends(set_all(&[("card", "off"), ("nowhere", "on")], None), State::Failed, "does not exist");
    let sick = [("card", "off"), ("verbose", "1"), ("antecedent", "broken"), ("limit", "3")];
    machine.ends(set_all(&sick, None), State::Failed, "Rolled back");
    assert_eq!(machine.app(), before);
}

#[test]
fn a_flag_that_has_its_value_already_restarts_nothing_and_is_not_followed() {
    let machine = Machine::new();
    machine.write("busy", "");
    let change = machine.ok(set_all(&[("antecedent", "0"), ("verbose", "1")], None));
    assert_eq!((change.affects("antecedent"), change.affects("verbose")), (false, true));
    machine.ok(undo(&change));
    assert_eq!((&*machine.read("app/reason.env"), machine.restarts()), (ENV, 0));
}

#[test]
fn a_restore_takes_back_only_its_own_flag_and_an_undo_the_rest() {
    let machine = Machine::new();
    let change = machine.ok(set_all(&BOTH, None));
    machine.ends(restore("card"), State::Succeeded, "only the key `mode`");
    assert_eq!((values(&machine), machine.record(&change.id).undone_by), (["on".into(), "5".into()], None));
    machine.ends(restore("card"), State::Failed, "nothing to restore");
    machine.ok(set("card", "shadow"));
    let undone = machine.ok(undo(&change));
    assert_eq!((values(&machine), undone.names), (["shadow".into(), "unset".into()], vec!["limit".to_owned()]));
    assert_eq!(machine.record(&change.id).undone_by, Some(undone.id));
}

#[test]
fn an_undo_stops_whole_at_a_flag_that_something_else_has_edited() {
    let machine = Machine::new();
    let change = machine.ok(set_all(&[("verbose", "1"), ("card", "off")], None));
    machine.write("app/card.json", r#"{"mode": "shadow"}"#);
    machine.ends(undo(&change), State::Failed, "now it is \"shadow\"");
    assert_eq!(machine.value("verbose"), "1");
}

#[test]
fn one_timer_reverts_them_all_with_one_restart() {
    let machine = Machine::new();
    let before = machine.app();
    let flags = [("antecedent", "1"), ("verbose", "1"), ("card", "off")];
    machine.ok(set_for("card", "shadow", "1h"));
    machine.ok(set_all(&flags, Some("1h")));
    let last = machine.ok(set_all(&flags, Some("1ms")));
    let _timers = machine.timers();
    machine.await_revert_of(&last);
    assert_eq!((machine.app(), machine.restarts(), machine.reverts().len()), (before, 2, 1));
    assert_eq!(machine.records.open_ones().unwrap(), []);
}

#[test]
fn a_later_word_on_one_flag_leaves_the_timer_of_the_others_running() {
    for (later, card) in [(set("card", "shadow"), "shadow"), (set("card", "off"), "off"), (restore("card"), "on")] {
        let machine = Machine::new();
        let timed = machine.ok(set_all(&BOTH, Some("1ms")));
        let ended = machine.ends(later.clone(), State::Succeeded, &format!("timer of change {} for card", timed.id));
        assert_eq!(machine.record(&timed.id).timed_flags(), ["limit"]);
        let undone = machine.ends(undo(&ended), State::Succeeded, "runs again");
        assert_eq!(machine.record(&timed.id).timed_flags(), ["card", "limit"]);
        machine.ok(undo(&undone));
        let _timers = machine.timers();
        machine.await_revert_of(&timed);
        assert_eq!(values(&machine), [card, "unset"]);
        assert_eq!(machine.reverts()[0].names, ["limit"]);
    }
}

#[test]
fn a_flag_that_something_else_has_edited_does_not_keep_the_others_from_reverting() {
    let machine = Machine::new();
    let timed = machine.ok(set_all(&BOTH, Some("1ms")));
    machine.write("app/card.json", &machine.read("app/card.json").replace("off", "shadow"));
    let _timers = machine.timers();
    machine.await_revert_of(&timed);
    assert_eq!(values(&machine), ["shadow", "unset"]);
    let [failed, made] = &machine.reverts()[..] else { panic!("two reverts") };
    assert_ended(failed, State::Failed, "now it is \"shadow\"");
    assert_ended(made, State::Succeeded, "limit is unset again");
}

#[test]
fn the_newest_backup_is_kept_though_flags_share_it() {
    let machine = Machine::new();
    machine.ok(set_all(&BOTH, None));
    let newest = machine.ok(set_all(&[("card", "shadow"), ("limit", "3")], None));
    let later = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24 * 365);
    assert_eq!(machine.changes.prune(&machine.policy, later).unwrap(), 1);
    machine.ends(undo(&newest), State::Succeeded, "byte-identical");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        failure_persistence: None,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    /// Each flag goes back to its last value that was set for good, whatever it shared its changes with.
    #[test]
    fn timers_leave_each_flag_as_if_it_had_been_set_alone(
        sets in prop::collection::vec((prop::array::uniform3(prop::option::of(0..2_usize)), any::<bool>()), 1..6),
    ) {
        let flags = [("card", ["on", "off"]), ("limit", ["3", "5"]), ("verbose", ["0", "1"])];
        let machine = Machine::new();
        let mut expected = ["on", "unset", "unset"];
        for (choices, is_timed) in sets {
            let mut pairs = Vec::new();
            for (index, choice) in choices.into_iter().enumerate() {
                let Some(choice) = choice else { continue };
                let (flag, values) = flags[index];
                pairs.push((flag, values[choice]));
                if !is_timed {
                    expected[index] = values[choice];
                }
            }
            if !pairs.is_empty() {
                machine.ok(set_all(&pairs, is_timed.then_some("1ms")));
            }
        }
        let _timers = machine.timers();
        eventually("the timers to end", || machine.records.open_ones().unwrap().is_empty());
        prop_assert_eq!(flags.map(|(flag, _)| machine.value(flag)), expected);
    }
}
