//! The `lantern` command line, where it needs no coordinator.

use std::path::Path;
use std::process::{Command, Output};

/// The program, with its default home inside `folder`.
fn lantern(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lantern"));
    command.current_dir(folder).args(arguments).env_remove("LANTERN_HOME").env("XDG_DATA_HOME", folder);
    command
}

#[track_caller]
fn exits(status: i32, command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output
}

#[test]
fn the_home_is_the_option_else_the_variable_else_the_xdg_default() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    exits(0, lantern(folder, &["--home", "before", "init"]).env("LANTERN_HOME", "variable"));
    exits(0, lantern(folder, &["init", "--home", "after"]).env("LANTERN_HOME", "variable"));
    exits(0, lantern(folder, &["init"]).env("LANTERN_HOME", "variable"));
    exits(0, &mut lantern(folder, &["init"]));
    for home in ["before", "after", "variable", "lantern"] {
        assert!(folder.join(home).join("lantern.toml").is_file(), "{home}");
    }
}

#[test]
fn init_writes_commented_settings_to_which_tables_can_be_appended() {
    let folder = tempfile::tempdir().unwrap();
    exits(0, &mut lantern(folder.path(), &["init", "--listen", "127.0.0.1:9000", "--web", "127.0.0.1:9001"]));
    let path = folder.path().join("lantern/lantern.toml");
    let written = std::fs::read_to_string(&path).unwrap();
    for start in ["#", "listen = \"127.0.0.1:9000\"", "web = \"127.0.0.1:9001\"", "timezone = "] {
        assert!(written.lines().any(|line| line.starts_with(start)), "no {start} in:\n{written}");
    }
    std::fs::write(&path, written + "[judges.second]\nargv = ['true']\n[retention]\nfiles = '1d'\n").unwrap();
    exits(0, &mut lantern(folder.path(), &["check"]));
    exits(0, &mut lantern(folder.path(), &["verify"]));
}

#[test]
fn a_refused_init_leaves_nothing_in_the_way_of_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = exits(2, &mut lantern(folder.path(), &["init", "--listen", "7420"])).stderr;
    assert!(String::from_utf8_lossy(&refusal).contains("HOST:PORT"));
    exits(0, &mut lantern(folder.path(), &["init"]));
}

#[test]
fn bad_usage_exits_2_with_nothing_on_stdout() {
    let folder = tempfile::tempdir().unwrap();
    for arguments in [&[][..], &["stauts"], &["run"], &["runs", "--limit", "many"], &["snapshot", "firefly/cards"]] {
        let output = exits(2, &mut lantern(folder.path(), arguments));
        assert!(output.stdout.is_empty() && !output.stderr.is_empty(), "{arguments:?}");
    }
}
