//! One side of a lab: a program, its home and its `serve` process.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::call::{self, Background, Outcome};
use crate::{PATIENCE, Program, processes};

const LOG_LINES_SHOWN: usize = 60;

/// Dropping it kills its server, and prints the end of the server's log if the test is failing.
pub struct Machine {
    program: Program,
    home: PathBuf,
    log: PathBuf,
    environment: Mutex<Vec<(OsString, OsString)>>,
    server: Mutex<Option<Child>>,
    root: Arc<TempDir>,
}

impl Machine {
    pub(crate) fn new(root: Arc<TempDir>, program: Program, name: &str) -> Self {
        let home = root.path().join(name);
        let log = root.path().join(format!("{name}.log"));
        Self { program, home, log, environment: Mutex::default(), server: Mutex::default(), root }
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.home.join(file)
    }

    /// Replaces a file in the home in one step, making its folders.
    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) -> PathBuf {
        self.write_with_mode(file, content.as_ref(), 0o644)
    }

    /// Writes an executable `sh` script.
    pub fn script(&self, file: &str, body: &str) -> PathBuf {
        self.write_with_mode(file, format!("#!/bin/sh\n{body}\n").as_bytes(), 0o755)
    }

    fn write_with_mode(&self, file: &str, content: &[u8], mode: u32) -> PathBuf {
        let path = self.path(file);
        let written = || -> std::io::Result<()> {
            std::fs::create_dir_all(path.parent().unwrap_or(&self.home))?;
            let mut draft = tempfile::NamedTempFile::new_in(self.root.path())?;
            draft.write_all(content)?;
            draft.as_file().set_permissions(Permissions::from_mode(mode))?;
            Ok(draft.into_temp_path().persist(&path)?)
        };
        written().unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        path
    }

    /// Makes this machine's home, as a copy of the other's.
    pub fn copy_home_of(&self, other: &Self) {
        let mut copy = Command::new("cp");
        copy.arg("-a").args([other.home(), self.home()]);
        Background::spawn(copy).finish().ok();
    }

    /// A file's text, which is empty if it is missing.
    pub fn read(&self, file: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(file)).unwrap_or_default()).into_owned()
    }

    pub fn has(&self, file: &str) -> bool {
        self.path(file).exists()
    }

    #[track_caller]
    pub fn remove(&self, file: &str) {
        std::fs::remove_file(self.path(file)).expect("a file to remove");
    }

    /// Adds to `lantern.toml` or `agent.toml`. Top-level keys in `toml` go above the file's tables
    /// and replace the keys of the same name; its tables go at the end.
    pub fn configure(&self, toml: &str) {
        let file = if self.program == Program::Lantern { "lantern.toml" } else { "agent.toml" };
        self.write(file, merged(&self.read(file), toml));
    }

    /// Sets a variable for every later command and server on this machine.
    pub fn set_env(&self, name: &str, value: impl AsRef<OsStr>) {
        locked(&self.environment).push((name.into(), value.as_ref().into()));
    }

    /// The program with `--home` and these arguments, not yet started.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.bare_command();
        command.arg("--home").arg(&self.home).args(arguments);
        command
    }

    /// The program with no arguments. Its default home lies inside the lab, never in the user's.
    pub fn bare_command(&self) -> Command {
        let mut command = Command::new(self.program.path());
        command.current_dir(self.root.path()).env_remove("LANTERN_HOME").env_remove("LANTERN_AGENT_HOME");
        command.env("XDG_DATA_HOME", self.root.path().join("xdg")).env("TZ", "UTC").env("NO_PROXY", "127.0.0.0/8");
        command.envs(locked(&self.environment).iter().cloned());
        command
    }

    pub fn spawn(&self, arguments: &[&str]) -> Background {
        Background::spawn(self.command(arguments))
    }

    /// Runs a command to its end, however it exits.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> Outcome {
        self.spawn(arguments).finish()
    }

    /// Runs a command with `--json`, which must succeed.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        self.cli(&[&["--json"], arguments].concat()).ok().json()
    }

    /// Starts `serve`, without waiting for it to be ready.
    #[track_caller]
    pub fn start(&self) {
        self.start_as(self.command(&["serve"]));
    }

    /// Starts a server from another command, such as one with more arguments or under a wrapper.
    #[track_caller]
    pub fn start_as(&self, mut command: Command) {
        assert!(!self.is_running(), "{} already has a server", self.home.display());
        let log = || File::options().create(true).append(true).open(&self.log).expect("the server's log");
        let child = command.stdin(Stdio::null()).stdout(log()).stderr(log()).spawn().expect("a server");
        *locked(&self.server) = Some(child);
    }

    pub fn is_running(&self) -> bool {
        locked(&self.server).as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    #[track_caller]
    pub fn pid(&self) -> u32 {
        assert!(self.is_running(), "{} has no running server", self.home.display());
        locked(&self.server).as_ref().map_or(0, Child::id)
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        processes::signal(self.pid(), signal);
    }

    /// SIGTERM, and waits for the exit.
    #[track_caller]
    pub fn stop(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_for_exit()
    }

    /// SIGKILL to the server alone, and waits for the exit.
    pub fn kill(&self) {
        if let Some(mut child) = locked(&self.server).take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// SIGSTOP.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    /// SIGCONT.
    #[track_caller]
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    #[track_caller]
    pub fn wait_for_exit(&self) -> ExitStatus {
        let mut server = locked(&self.server);
        call::exit_within(server.as_mut().expect("a started server"), PATIENCE).expect("the server's exit")
    }

    /// All that this machine's servers have printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() && self.log.exists() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            let shown = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("-- the end of {}\n{}", self.log.display(), shown.join("\n"));
        }
    }
}

/// A failing test must still be able to clean up.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn merged(file: &str, addition: &str) -> String {
    fn split(text: &str) -> (Vec<&str>, Vec<&str>) {
        let mut keys: Vec<&str> = text.lines().collect();
        let tables = keys.split_off(keys.iter().position(|line| line.trim().starts_with('[')).unwrap_or(keys.len()));
        (keys, tables)
    }
    let key = |line: &str| line.split_once('=').map(|(key, _)| key.trim().to_owned());
    let ((mut keys, tables), (new_keys, new_tables)) = (split(file), split(addition));
    keys.retain(|line| key(line).is_none() || new_keys.iter().all(|new| key(new) != key(line)));
    [keys, new_keys, tables, new_tables].concat().join("\n") + "\n"
}
