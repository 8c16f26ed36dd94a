//! Symlinks on the way to a listed file: which are followed, and one that appears during a change.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{lchown, symlink};

use lantern_agent::changes::{Step, read_flag};
use lantern_base::state::State;

use crate::machine::*;

const OTHER_USER: Option<u32> = Some(1234);

/// With a folder `private`, which looks like `app` and which the policy does not list.
fn machine() -> Machine {
    let machine = Machine::new();
    fs::create_dir(machine.path("private")).unwrap();
    machine.write("private/card.json", CARD);
    machine.write("private/reason.py", "old\n");
    machine
}

#[test]
fn another_users_symlink_leads_only_to_what_that_user_owns() {
    if !rustix::process::geteuid().is_root() {
        let notice = "LEFT OUT: only root can make another user's symlink\n";
        assert!(std::env::var_os("LANTERN_TEST_ALL").is_none(), "{notice}");
        // Past the test harness, which would hide it.
        return std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    for (link, written, owned, flag) in [
        ("app/card.json", "../private/card.json", "private/card.json", "card"),
        ("app/card.json", "../roots-link", "private/card.json", "card"),
        ("app/switch.json", "../private/absent.json", "private", "switch"),
        ("app", "private", "private", "card"),
    ] {
        let machine = machine();
        symlink("private/card.json", machine.path("roots-link")).unwrap();
        lantern_base::durable::remove(&machine.path(link)).unwrap();
        symlink(written, machine.path(link)).unwrap();
        lchown(machine.path(link), OTHER_USER, None).unwrap();
        machine.ends(set(flag, "off"), State::Failed, "belongs to user 1234, who does not own");
        assert!(read_flag(&machine.policy, flag).is_err());
        assert_eq!((&*machine.read("private/card.json"), machine.list("private").len()), (CARD, 2), "{written}");

        lchown(machine.path(owned), OTHER_USER, None).unwrap();
        machine.ok(set(flag, "off"));
        assert!(machine.value(flag) == "off" && machine.path(link).is_symlink(), "{written}");
    }
}

#[test]
fn a_folder_that_becomes_a_symlink_during_a_change_redirects_no_write_and_no_rollback() {
    for moment in [Step::BackedUp, Step::Staged, Step::Restarted] {
        let mut machine = machine();
        if moment == Step::Restarted {
            // What a rollback expects to find.
            machine.write("private/reason.py", "new\n");
        }
        machine.write("sick", "");
        let app = machine.path("app");
        let moved = machine.path("moved");
        let before = machine.read("private/reason.py");
        machine.observe(move |step| {
            if step == moment && !app.is_symlink() {
                fs::rename(&app, &moved).unwrap();
                symlink("private", &app).unwrap();
            }
        });
        machine.ends(install(&[("reason", "new\n")]), State::Failed, "replaced by a symlink");
        assert_eq!((machine.read("private/reason.py"), machine.list("private").len()), (before, 2), "{moment:?}");
    }
}

#[test]
fn a_loop_of_symlinks_is_refused() {
    let machine = machine();
    symlink("switch.json", machine.path("app/switch.json")).unwrap();
    machine.ends(set("switch", "off"), State::Failed, "loop of symlinks");
}

#[test]
fn backups_may_lie_behind_a_symlink() {
    let machine = machine();
    symlink("private", machine.path("backups")).unwrap();
    machine.ok(undo(&machine.ok(set("card", "off"))));
    assert_eq!(machine.read("app/card.json"), CARD);
}
