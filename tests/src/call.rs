//! One call of a command line: running in the background, then its outcome.

use std::fmt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{processes, wait};

/// A process whose output goes to files, so it never blocks on a pipe. Dropping it kills it.
pub struct Background {
    line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Background {
    pub fn spawn(mut command: Command) -> Self {
        let file = || NamedTempFile::new().expect("a file for the output");
        let stdout = file();
        let stderr = file();
        let into = |file: &NamedTempFile| file.reopen().expect("the output's file");
        let program = Path::new(command.get_program()).file_name().unwrap_or_default();
        let words: Vec<_> = [program].into_iter().chain(command.get_args()).map(|w| w.to_string_lossy()).collect();
        let line = words.join(" ");
        let spawned = command.stdin(Stdio::null()).stdout(into(&stdout)).stderr(into(&stderr)).spawn();
        Self { child: spawned.unwrap_or_else(|error| panic!("cannot start `{line}`: {error}")), line, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            processes::signal(self.pid(), signal);
        }
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> Vec<u8> {
        std::fs::read(&self.stdout).expect("the output's file")
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).expect("the output's file")).into_owned()
    }

    #[track_caller]
    pub fn finish(self) -> Outcome {
        self.finish_within(wait::PATIENCE)
    }

    #[track_caller]
    pub fn finish_within(mut self, limit: Duration) -> Outcome {
        let Some(status) = exit_within(&mut self.child, limit) else {
            panic!("`{}` still runs after {limit:?}; its stderr:\n{}", self.line, self.stderr())
        };
        Outcome { line: self.line.clone(), status: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) fn exit_within(child: &mut Child, limit: Duration) -> Option<ExitStatus> {
    wait::poll(limit, Duration::from_millis(5), || child.try_wait().expect("a child's status"))
}

/// How a call ended. The checks return it, so they chain: `.exits(2).says("did you mean")`.
pub struct Outcome {
    line: String,
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert!(self.status == Some(status), "expected exit status {status} from {self}");
        self
    }

    /// Checks that stdout or stderr has these words.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words) || self.text().contains(words), "expected {words:?} from {self}");
        self
    }

    /// Its stdout.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    /// Its stdout, which must be exactly one JSON document.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_slice(&self.stdout) {
            Ok(document) => document,
            Err(error) => panic!("expected one JSON document ({error}) from {self}"),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stdout: String = self.text().chars().take(4000).collect();
        write!(f, "`{}`: status {:?}\n-- stdout\n{stdout}\n-- stderr\n{}", self.line, self.status, self.stderr)
    }
}
