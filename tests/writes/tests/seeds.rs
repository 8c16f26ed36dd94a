//! The promises hold over hundreds of seeds, and the simulation notices when they do not.

use std::process::Command;

/// Whether every promise was kept, and what it printed.
fn simulate(arguments: &[&str]) -> (bool, String) {
    let said = Command::new(env!("CARGO_BIN_EXE_simulate-writes")).args(arguments).output().unwrap();
    assert!(said.stderr.is_empty(), "{}", String::from_utf8_lossy(&said.stderr));
    (said.status.success(), String::from_utf8(said.stdout).unwrap())
}

#[test]
fn three_hundred_seeds_break_no_promise_and_meet_every_fault() {
    let (kept, said) = simulate(&["--seeds", "300"]);
    assert!(kept, "{said}");
    let faults = ["kills", "power cuts", "failed syncs", "full disk", "clock steps", "repeated orders", "fell silent"];
    let changes = ["flag", "restore", "revert", "install", "restart", "writeback", "undo"];
    for met in faults.map(String::from).into_iter().chain(changes.map(|kind| format!("{kind}: succeeded"))) {
        assert!(said.contains(&met), "no seed met {met}:\n{said}");
    }
}

#[test]
fn the_seeds_that_found_rare_faults_break_no_promise() {
    // A rollback that a full disk held up, an undo repeated while under way, and a hold whose journal failed.
    for seed in ["404", "1355", "2286"] {
        let (kept, said) = simulate(&["--seed", seed]);
        assert!(kept, "{said}");
    }
}

#[test]
fn a_seed_gives_the_same_history_each_time() {
    for seed in ["1", "2", "3", "4", "5"] {
        assert_eq!(simulate(&["--seed", seed]), simulate(&["--seed", seed]));
    }
}

#[test]
fn a_missing_sync_or_recovery_step_is_caught() {
    for (flaw, broken) in [
        ("unsynced-file", "WholeOrAbsent"),
        ("unsynced-backup", "UndoGivesTheFirst"),
        ("unsynced-journal", "WholeOrAbsent"),
        ("no-recovery-of-write-backs", "never came to rest"),
    ] {
        let (kept, said) = simulate(&["--flaw", flaw, "--failures", "3"]);
        assert!(!kept && said.contains(broken), "{flaw}:\n{said}");
    }
}
