//! `restore` and `undo`: the exact earlier bytes, just the key, or a stop.

use lantern_base::state::State;
use proptest::prelude::*;

use crate::machine::*;

#[test]
fn each_restore_takes_back_one_set() {
    let machine = Machine::new();
    let [first, second] = ["off", "shadow"].map(|value| machine.ok(set("card", value)));
    let restored = machine.ends(restore("card"), State::Succeeded, &format!("the earlier set {} still", first.id));
    assert_eq!((machine.record(&second.id).undone_by, &*machine.value("card")), (Some(restored.id), "off"));
    machine.ends(restore("card"), State::Succeeded, "byte-identical to what it was before (checked");
    assert_eq!(machine.read("app/card.json"), CARD);
    machine.ends(restore("card"), State::Failed, "nothing to restore");
}

#[test]
fn a_set_to_the_same_value_restarts_nothing_and_does_not_hide_the_original() {
    let machine = Machine::new();
    machine.ends(set("antecedent", "0"), State::Succeeded, "already \"0\"");
    machine.ends(restore("antecedent"), State::Succeeded, "byte-identical");
    assert_eq!((machine.restarts(), machine.list("backups").len()), (0, 0));
    machine.ok(set("card", "off"));
    machine.ok(set("card", "off"));
    machine.ok(restore("card"));
    assert_eq!(machine.read("app/card.json"), CARD);
}

#[test]
fn after_an_edit_elsewhere_in_the_file_only_the_key_goes_back() {
    let machine = Machine::new();
    machine.ok(set("card", "off"));
    machine.ok(set("limit", "5"));
    machine.ends(restore("card"), State::Succeeded, "only the key `mode` was put back");
    assert_eq!([machine.value("card"), machine.value("limit")], ["on", "5"]);
    machine.ends(restore("limit"), State::Succeeded, "only the key `limits.daily`");
    assert_eq!(machine.read("app/card.json"), CARD);
}

#[test]
fn after_an_edit_of_the_key_itself_both_values_are_shown_and_nothing_moves() {
    let machine = Machine::new();
    let change = machine.ok(set("card", "off"));
    machine.write("app/card.json", r#"{"mode": "shadow"}"#);
    for order in [restore("card"), undo(&change)] {
        machine.ends(order, State::Failed, r#"from "on" to "off", and now it is "shadow""#);
        assert_eq!(machine.read("app/card.json"), r#"{"mode": "shadow"}"#);
    }
}

#[test]
fn a_change_is_undone_once_and_an_undo_can_be_undone() {
    let machine = Machine::new();
    let change = machine.ok(set("card", "off"));
    let undone = machine.ok(undo(&change));
    let refused = machine.ends(undo(&change), State::Failed, &format!("already been undone, by change {}", undone.id));
    let redone = machine.ok(undo(&undone));
    assert_eq!((machine.record(&change.id).undone_by, &*machine.value("card")), (None, "off"));
    machine.ok(undo(&redone));
    assert_eq!((machine.record(&change.id).undone_by, &*machine.read("app/card.json")), (Some(undone.id), CARD));
    machine.ends(undo(&refused), State::Failed, "nothing to undo");
    machine.ends(undo(&machine.ok(restart())), State::Failed, "nothing to undo");
}

#[test]
fn an_undo_reaches_only_what_the_policy_still_lists() {
    let mut machine = Machine::new();
    let change = machine.ok(set("card", "off"));
    machine.policy.flags["card"].key = "other".into();
    assert!(machine.submit(undo(&change)).unwrap_err().to_string().contains("elsewhere"));
    machine.policy.flags.shift_remove("card");
    assert!(machine.submit(undo(&change)).unwrap_err().to_string().contains("offers no flag"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn sets_and_then_restores_give_back_the_same_bytes(
        before in "\u{feff}?(((export )?(VERBOSE|A)=(0|'1'|\"x y\"|)( # why)?|# note)\r?\n){0,3}(B=2)?",
        values in prop::collection::vec("[01]", 1..4),
    ) {
        let machine = Machine::new();
        machine.write("app/reason.env", &before);
        for value in &values {
            machine.ok(set("verbose", value));
            prop_assert_eq!(&machine.value("verbose"), value);
        }
        while machine.ok(restore("verbose")).outcome.contains("another restore") {}
        prop_assert_eq!(machine.read("app/reason.env"), before);
    }
}
