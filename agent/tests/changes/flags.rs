//! Setting a flag: what stays as it was, what is refused, and several writers at once.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::sync::atomic::{AtomicBool, Ordering};

use lantern_agent::changes::{Action, Order, Step, read_flag};
use lantern_agent::switch::{self, Position};
use lantern_base::state::State;
use lantern_base::stop::Stop;
use lantern_jobs::change::ChangeKind;

use crate::machine::*;

#[test]
fn a_set_changes_only_the_value_and_is_on_record() {
    let machine = Machine::new();
    let change = machine.ok(Order { why: Some("trial".into()), ..set("card", "off") });
    assert_eq!(machine.read("app/card.json"), CARD.replace("\"on\"", "\"off\""));
    assert_eq!((change.kind, &*change.by, change.why.as_deref()), (ChangeKind::Flag, "operator", Some("trial")));
    assert_eq!((change.facts["was"].as_str(), change.facts["value"].as_str()), (Some("on"), Some("off")));
    assert_eq!(machine.list("app"), ["card.json", "reason.env", "reason.py"]);
    assert!(change.facts["changed_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() >= change.at);
    assert!(!machine.ok(set("card", "off")).facts.contains_key("changed_at"));
}

#[test]
fn a_restore_takes_back_only_the_set_that_its_forecast_named() {
    let machine = Machine::new();
    let first = machine.ok(set("card", "off"));
    let forecast = machine.changes.forecast(restore("card").action, &machine.policy).unwrap();
    assert_eq!(forecast.takes_back, [first.id.to_string()]);
    assert_eq!((forecast.flags[0].from(), forecast.flags[0].to()), ("off", "on"));
    let as_shown = || {
        let action = Action::RestoreFlag { flag: "card".into(), only: Some(first.id.clone()) };
        Order { action, ..restore("card") }
    };
    let second = machine.ok(set("card", "shadow"));
    machine.ends(as_shown(), State::Failed, "no longer the latest set");
    assert_eq!(machine.read("app/card.json"), CARD.replace("\"on\"", "\"shadow\""));
    machine.ok(undo(&second));
    machine.ok(as_shown());
    assert_eq!(machine.read("app/card.json"), CARD);
}

#[test]
fn the_owner_the_mode_and_a_symlink_stay() {
    let machine = Machine::new();
    let link = machine.path("app/card.json");
    let real = machine.path("real");
    fs::rename(&link, &real).unwrap();
    std::os::unix::fs::symlink("../real", &link).unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    // Only root can give the file away; for others the owner to keep is their own.
    let _ = std::os::unix::fs::chown(&real, Some(1234), Some(1234));
    let access = || fs::metadata(&real).map(|found| (found.uid(), found.gid(), found.mode())).unwrap();
    let before = access();
    for (order, value) in [(set("card", "off"), "off"), (restore("card"), "on")] {
        machine.ok(order);
        assert_eq!((access(), link.is_symlink(), &*machine.value("card")), (before, true, value));
    }
}

#[test]
fn a_missing_switch_file_is_created_and_the_undo_removes_it() {
    let machine = Machine::new();
    assert_eq!(machine.value("switch"), "unset");
    let change = machine.ok(set("switch", "off"));
    assert_eq!(switch::read(&machine.path("app/switch.json")), Position::Off);
    machine.ends(undo(&change), State::Succeeded, "is gone again");
    assert!(!machine.path("app/switch.json").exists());
}

#[test]
fn bad_usage_is_an_error_that_touches_and_records_nothing() {
    let machine = Machine::new();
    let before = machine.app();
    let unknown = Machine::new().ok(set("card", "off"));
    for (order, cause) in [
        (set("cart", "off"), "offers no flag"),
        (set("card", "OFF"), "use one of: on, shadow, off"),
        (set_for("card", "off", "0s"), "longer than 0s"),
        (Order { force: true, why: Some(" ".into()), ..restart() }, "--force needs --reason"),
        (install(&[]), "at least one file"),
        (install(&[("notes", "a"), ("notes", "b")]), "twice"),
        (undo(&unknown), "has no change"),
    ] {
        let error = format!("{:#}", machine.submit(order).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!((machine.app(), machine.records.unreported().unwrap()), (before, vec![]));
}

#[test]
fn a_refusal_is_recorded_and_leaves_the_file_untouched() {
    let machine = Machine::new();
    machine.ends(set("nowhere", "on"), State::Failed, "missing does not exist");
    machine.ends(restore("card"), State::Failed, "nothing to restore");
    machine.write("OFF", "");
    machine.ends(set("card", "off"), State::Cancelled, "master switch is off");
    assert_eq!(machine.value("card"), "on");
    machine.remove("OFF");
    machine.write("app/card.json", "{\"mode\": ");
    machine.ends(set("card", "off"), State::Failed, "not valid JSON");
    assert!(read_flag(&machine.policy, "card").is_err());
    assert_eq!(machine.read("app/card.json"), "{\"mode\": ");
    fs::create_dir(machine.path("app/switch.json")).unwrap();
    machine.ends(set("switch", "off"), State::Failed, "not a plain file");
}

#[test]
fn a_repeated_id_answers_from_the_record() {
    let machine = Machine::new();
    let order = set("card", "off");
    let first = machine.ok(order.clone());
    machine.write("app/card.json", CARD);
    assert_eq!((machine.ok(order), &*machine.value("card")), (first, "on"));

    machine.write("busy", "");
    let order = restart();
    let first = machine.begin_until(order.clone(), &Stop::never(), "it is busy");
    let second = machine.begin(order, &Stop::never());
    machine.remove("busy");
    assert_eq!((first.join().unwrap(), machine.restarts()), (second.join().unwrap(), 1));
}

#[test]
fn two_operators_lose_nothing_and_a_reader_never_sees_half_a_file() {
    let machine = &Machine::new();
    std::thread::scope(|scope| {
        let writers = [("card", ["off", "shadow"]), ("limit", ["3", "5"])].map(|(flag, values)| {
            scope.spawn(move || {
                for value in values.repeat(10) {
                    machine.ok(set(flag, value));
                    assert_eq!(machine.value(flag), value);
                }
            })
        });
        eventually("the writers", || {
            machine.read("app/card.json").parse::<serde_json::Value>().unwrap();
            writers.iter().all(|writer| writer.is_finished())
        });
    });
    assert_eq!([machine.value("card"), machine.value("limit")], ["shadow", "5"]);
}

#[test]
fn an_edit_made_while_the_backup_is_written_is_kept() {
    let mut machine = Machine::new();
    let card = machine.path("app/card.json");
    let edited = AtomicBool::new(false);
    machine.observe(move |step| {
        if step == Step::BackedUp && !edited.swap(true, Ordering::Relaxed) {
            fs::write(&card, CARD.replace("1.50", "2")).unwrap();
        }
    });
    let change = machine.ok(set("card", "off"));
    assert_eq!(machine.read("app/card.json"), CARD.replace("1.50", "2").replace("\"on\"", "\"off\""));
    assert_eq!(fs::read_to_string(&change.backups[0]).unwrap(), CARD.replace("1.50", "2"));
}

#[test]
fn a_change_that_the_journal_cannot_take_does_not_stand() {
    for refused in ["running", "succeeded"] {
        let machine = Machine::new();
        let journal = rusqlite::Connection::open(machine.path("journal.db")).unwrap();
        let full = format!(
            "CREATE TRIGGER no_room BEFORE INSERT ON changes WHEN new.change ->> 'state' IN ('{refused}', 'failed')
             BEGIN SELECT raise(ABORT, 'disk is full'); END"
        );
        journal.execute_batch(&full).unwrap();
        let before = machine.app();
        let change = machine.submit(set("card", "off")).unwrap();
        assert_ended(&change, State::Failed, "disk is full");
        assert_eq!(machine.app(), before);
        journal.execute_batch("DROP TRIGGER no_room").unwrap();
        let _timers = machine.timers();
        eventually("no change to be left open", || machine.records.open_ones().unwrap().is_empty());
    }
}
