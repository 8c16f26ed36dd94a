//! Finding and ending the processes that a program left.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process};

use super::Exit;

/// The least time between SIGTERM and SIGKILL. Short, because an off switch must take effect within a second.
const LEAST_GRACE: Duration = Duration::from_millis(400);
/// A process stuck in the kernel, or one that changed its user, cannot be ended at all.
const GIVE_UP: Duration = Duration::from_secs(10);

/// All that descends from this supervisor.
pub struct Children {
    program: Pid,
    exit: Option<Exit>,
    terminated_at: Option<Instant>,
}

impl Children {
    pub fn of(program: Pid) -> Self {
        Self { program, exit: None, terminated_at: None }
    }

    /// The program's exit, once it has been reaped.
    pub fn exit(&self) -> Option<Exit> {
        self.exit
    }

    /// Collects the children that have exited. False if none is left.
    pub fn reap(&mut self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.program => {
                    self.exit = status.exit_status().map(Exit::Code).or(status.terminating_signal().map(Exit::Signal));
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Sends SIGTERM, and only once, since a second would interrupt a program that is saving its work.
    pub fn terminate(&mut self) -> Instant {
        *self.terminated_at.get_or_insert_with(|| {
            signal_all(Signal::TERM);
            Instant::now()
        })
    }

    pub fn were_terminated(&self) -> bool {
        self.terminated_at.is_some()
    }

    pub fn end_all(&mut self) {
        let began = Instant::now();
        while self.reap() && began.elapsed() < GIVE_UP {
            if self.terminate().elapsed() > LEAST_GRACE {
                signal_all(Signal::KILL);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

fn signal_all(signal: Signal) {
    for pid in descendants(rustix::process::getpid()) {
        let _ = kill_process(pid, signal);
    }
}

/// Kills the processes whose `LANTERN_OUT` lies under `folder`. This finds a run's processes when
/// their supervisor was killed too.
pub fn end_strays(folder: &Path) {
    let belongs = |pid: &Pid| {
        let environment = read(*pid, "environ");
        let mut values = environment.split(|byte| *byte == 0).filter_map(|entry| entry.strip_prefix(b"LANTERN_OUT="));
        *pid != rustix::process::getpid() && values.any(|out| Path::new(OsStr::from_bytes(out)).starts_with(folder))
    };
    // Again and again, since one may have forked while the list was being read.
    for _ in 0..100 {
        if processes().filter(belongs).filter(|pid| kill_process(*pid, Signal::KILL).is_ok()).count() == 0 {
            return;
        }
    }
}

fn descendants(root: Pid) -> Vec<Pid> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for (parent, pid) in processes().filter_map(|pid| Some((parent_of(pid)?, pid))) {
        children.entry(parent).or_default().push(pid);
    }
    let mut found = children.remove(&root).unwrap_or_default();
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

fn processes() -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

fn parent_of(pid: Pid) -> Option<Pid> {
    // The name, in brackets, may hold anything; the state and the parent follow it.
    let stat = String::from_utf8_lossy(&read(pid, "stat")).into_owned();
    Pid::from_raw(stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()?)
}

fn read(pid: Pid, file: &str) -> Vec<u8> {
    std::fs::read(format!("/proc/{}/{file}", pid.as_raw_nonzero())).unwrap_or_default()
}
