//! Installing files: the check, several files as one change, and the undo.

use std::fs;

use lantern_base::state::State;

use crate::machine::*;

#[test]
fn several_files_install_with_one_restart_and_undo_together() {
    let machine = Machine::new();
    let before = machine.app();
    let change = machine.ok(install(&[("reason", "new\n"), ("extra", "extra\n")]));
    assert_eq!((machine.read("running"), machine.restarts()), (format!("{ENV}extra\nnew\n"), 1));
    let installed = machine.app();
    let undone = machine.ends(undo(&change), State::Succeeded, "byte-identical");
    assert_eq!((machine.app(), machine.read("running")), (before, format!("{ENV}old\n")));
    machine.ok(undo(&undone));
    assert_eq!(machine.app(), installed);
}

#[test]
fn the_check_sees_the_real_name_and_leaves_no_litter() {
    let machine = Machine::new();
    let before = machine.app();
    let order = install(&[("extra", "extra\n"), ("reason", "a typo\n")]);
    machine.ends(order, State::Failed, "reason failed its check: the command exited with status 1 (a typo)");
    assert_eq!((machine.app(), machine.restarts(), &*machine.read("checked")), (before, 0, "reason.py\n"));
    assert!(machine.list("candidates").is_empty() && machine.list("backups").is_empty());
}

#[test]
fn failed_health_rolls_every_file_back_and_removes_the_new_one() {
    let machine = Machine::new();
    let before = machine.app();
    machine.ends(install(&[("reason", "new\n"), ("extra", "broken\n")]), State::Failed, "Rolled back");
    assert_eq!((machine.app(), machine.read("running")), (before, format!("{ENV}old\n")));
}

#[test]
fn one_missing_folder_stops_the_whole_install() {
    let machine = Machine::new();
    let before = machine.app();
    machine.ends(install(&[("reason", "new\n"), ("twin", "new\n")]), State::Failed, "twin does not exist");
    assert_eq!(machine.app(), before);
}

#[test]
fn files_of_one_name_have_a_backup_each() {
    let machine = Machine::new();
    fs::create_dir(machine.path("app/twin")).unwrap();
    machine.write("app/twin/reason.py", "twin\n");
    let change = machine.ok(install(&[("reason", "a"), ("twin", "b")]));
    assert_eq!(change.backups.iter().map(|path| machine.read(path)).collect::<Vec<_>>(), ["old\n", "twin\n"]);
}

#[test]
fn an_undo_stops_whole_if_one_file_has_been_edited_since() {
    let machine = Machine::new();
    let change = machine.ok(install(&[("reason", "new\n"), ("notes", "notes\n")]));
    machine.write("app/notes.txt", "mine\n");
    let before = machine.app();
    machine.ends(undo(&change), State::Failed, "something else has edited");
    assert_eq!((machine.app(), machine.restarts()), (before, 1));
}
