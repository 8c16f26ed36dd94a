//! Backups: how they are made, when they are trusted, and which are pruned.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use lantern_base::moment;
use lantern_base::span::Span;
use lantern_base::state::State;

use crate::machine::*;

#[test]
fn a_backup_is_a_private_plain_copy_named_for_the_file_the_change_and_the_date() {
    let machine = Machine::new();
    let change = machine.ok(set("card", "off"));
    let backup = machine.path(&format!("backups/card.json.bak-{}-{}", change.id, change.at.strftime("%Y%m%d")));
    assert_eq!(change.backups, [backup.to_str().unwrap()]);
    assert_eq!((&*fs::read_to_string(&backup).unwrap(), backup.metadata().unwrap().mode() & 0o777), (CARD, 0o600));
}

#[test]
fn without_a_backup_there_is_no_change() {
    let machine = Machine::new();
    machine.write("backups", "in the way");
    let before = machine.app();
    let order = install(&[("extra", "extra\n"), ("reason", "new\n")]);
    let change = machine.ends(order, State::Failed, "cannot write the backup");
    assert_eq!((machine.app(), machine.restarts(), change.backups), (before, 0, vec![]));
}

#[test]
fn an_altered_backup_is_never_put_live() {
    let machine = Machine::new();
    let change = machine.ok(set("card", "off"));
    machine.write(&change.backups[0], "{}");
    machine.ends(undo(&change), State::Failed, "has been altered");
    assert_eq!(machine.value("card"), "off");
}

#[test]
fn pruning_spares_the_young_the_newest_of_each_file_and_what_a_timer_needs() {
    let machine = Machine::new();
    let orders = [
        set("limit", "3"),
        set_for("card", "off", "100d"),
        set_for("card", "shadow", "100d"),
        set("limit", "5"),
        set("limit", "3"),
        set("verbose", "1"),
    ];
    let changes = orders.map(|order| machine.ok(order));
    let prune = |days| machine.changes.prune(&machine.policy, moment::plus_ms(moment::now(), Span::days(days).ms()));
    assert_eq!([29, 31, 31].map(|days| prune(days).unwrap()), [0, 2, 0]);
    let kept = changes.each_ref().map(|change| Path::new(&change.backups[0]).exists());
    assert_eq!(kept, [false, true, true, false, true, true]);
    assert_eq!(changes.each_ref().map(|change| !machine.record(&change.id).backups.is_empty()), kept);
    machine.ok(restore("limit"));
    machine.ends(restore("limit"), State::Failed, "has been pruned");
}
