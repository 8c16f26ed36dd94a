//! What the applications' own parsers make of the edits.

use std::io::Write;
use std::process::Command;

use super::generated;

/// A Python with all the parsers. Debian's packages are seen only by Debian's own.
fn python() -> Option<&'static str> {
    ["/usr/bin/python3", "python3"].into_iter().find(|python| {
        let imported = Command::new(python).args(["-c", "import tomllib, yaml, dotenv"]).output();
        imported.is_ok_and(|output| output.status.success())
    })
}

#[test]
fn python_and_a_shell_read_the_value_that_was_set_and_no_other_change() {
    let Some(python) = python() else {
        let needs = "Python 3.11 with PyYAML and python-dotenv";
        assert!(std::env::var_os("LANTERN_TEST_ALL").is_none(), "LANTERN_TEST_ALL needs {needs}");
        // Unlike `eprintln!`, this is not captured by the test harness.
        _ = writeln!(std::io::stderr(), "{needs} is not installed, so its part is left out");
        return;
    };
    let cases = generated::cases();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("cases.json"), serde_json::to_vec(&cases).unwrap()).unwrap();
    let output = Command::new(python).args(["-c", include_str!("peers.py")]).current_dir(&folder).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(said, format!("{} cases agree\n", cases.len()));
}
