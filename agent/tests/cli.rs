//! The `lantern-agent` command line, where it needs no coordinator.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};

/// The program, with its default home inside `folder`.
fn agent(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lantern-agent"));
    command.current_dir(folder).args(arguments).env_remove("LANTERN_AGENT_HOME").env("XDG_DATA_HOME", folder);
    command
}

#[track_caller]
fn exits(status: i32, command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output
}

fn home(folder: &Path, name: &str, policy: &str) {
    std::fs::create_dir(folder.join(name)).unwrap();
    std::fs::write(folder.join(name).join("agent.toml"), policy).unwrap();
}

#[test]
fn the_home_is_the_option_else_the_variable_else_the_xdg_default() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    for name in ["option", "variable", "lantern-agent"] {
        home(folder, name, &format!("from-{name} = 1"));
    }
    let complaint = |command: &mut Command| String::from_utf8(exits(2, command).stderr).unwrap();
    for arguments in [["--home", "option", "check"], ["check", "--home", "option"]] {
        assert!(complaint(agent(folder, &arguments).env("LANTERN_AGENT_HOME", "variable")).contains("from-option"));
    }
    assert!(complaint(agent(folder, &["check"]).env("LANTERN_AGENT_HOME", "variable")).contains("from-variable"));
    assert!(complaint(&mut agent(folder, &["check"])).contains("from-lantern-agent"));
}

#[test]
fn check_warns_of_a_missing_store_and_never_creates_it() {
    let folder = tempfile::tempdir().unwrap();
    home(folder.path(), "lantern-agent", "[stores.cards]\npath = 'cards.db'");
    let found: Value =
        serde_json::from_slice(&exits(0, &mut agent(folder.path(), &["check", "--json"])).stdout).unwrap();
    assert_eq!(found["errors"], json!([]));
    assert!(found["warnings"][0].as_str().unwrap().contains("cards.db does not exist"));
    assert!(!folder.path().join("lantern-agent/cards.db").exists());
}

#[test]
fn the_master_switch_works_with_no_server_and_a_broken_policy() {
    let folder = tempfile::tempdir().unwrap();
    home(folder.path(), "lantern-agent", "not TOML");
    for (word, off) in [("off", true), ("off", true), ("on", false), ("on", false)] {
        exits(0, &mut agent(folder.path(), &[word]));
        assert_eq!(lantern_agent::gate::master_is_off(&folder.path().join("lantern-agent")), off);
    }
}

#[test]
fn off_in_the_wrong_home_does_not_seem_to_work() {
    let folder = tempfile::tempdir().unwrap();
    exits(2, &mut agent(folder.path(), &["off", "--home", "mistyped"]));
    assert!(!folder.path().join("mistyped").exists());
}
