//! The application's own SQLite, which is the machine's `sqlite3` shell.

use std::io::Write;
use std::process::Command;

use super::Bed;

/// False, which is said on stderr, where the program is not installed. With `LANTERN_TEST_ALL` set, that is a failure.
pub fn is_installed() -> bool {
    let found = Command::new("sqlite3").arg("-version").output().is_ok();
    if !found {
        assert!(std::env::var_os("LANTERN_TEST_ALL").is_none(), "LANTERN_TEST_ALL needs the sqlite3 shell installed");
        // Unlike `eprintln!`, this is not captured by the test harness.
        let _ = writeln!(std::io::stderr(), "the sqlite3 shell is not installed, so a test is left out");
    }
    found
}

impl Bed {
    /// With a store that the application has made.
    pub fn of_application(schema: &str, writable: &[&str]) -> Self {
        let bed = Self::new("", writable);
        bed.application(schema);
        bed
    }

    /// What the application's SQLite prints.
    #[track_caller]
    pub fn application(&self, sql: &str) -> String {
        let mut shell = Command::new("sqlite3");
        shell.args(["-init", "/dev/null", "-bail", "-cmd", "PRAGMA trusted_schema = ON"]);
        for extension in &self.target.extensions {
            shell.arg("-cmd").arg(format!(".load {}", extension.display()));
        }
        let ran = shell.arg(&self.target.store.path).arg(sql).output().unwrap();
        assert!(ran.status.success(), "{sql}: {}", String::from_utf8_lossy(&ran.stderr));
        String::from_utf8(ran.stdout).unwrap().trim().to_owned()
    }
}
