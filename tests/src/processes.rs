//! Finding live processes by a marker, through `/proc`.

use rustix::process::{Pid, Signal, kill_process};

/// The live processes that have `marker` in their environment or arguments.
pub fn marked(marker: &str) -> Vec<u32> {
    all().filter(|pid| mentions(*pid, "environ", marker) || mentions(*pid, "cmdline", marker)).collect()
}

/// False for a zombie, which may linger where nothing reaps orphans.
pub fn is_alive(pid: u32) -> bool {
    status_field(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

/// The most memory that the process has had resident.
pub fn peak_memory_bytes(pid: u32) -> Option<u64> {
    Some(status_field(pid, "VmHWM")?.strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}

/// Does nothing if the process has gone.
pub fn signal(pid: u32, signal: Signal) {
    if let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) {
        let _ = kill_process(pid, signal);
    }
}

/// Kills what inherited `marker`. Arguments do not count: someone may be reading a lab's files.
pub(crate) fn kill_heirs(marker: &str) {
    // Again and again, since one may have forked while the list was being read.
    for _ in 0..100 {
        let heirs: Vec<u32> = all().filter(|pid| mentions(*pid, "environ", marker)).collect();
        if heirs.is_empty() {
            return;
        }
        heirs.into_iter().for_each(|pid| signal(pid, Signal::KILL));
    }
}

fn all() -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|pid| *pid != std::process::id())
}

fn mentions(pid: u32, file: &str, marker: &str) -> bool {
    std::fs::read(format!("/proc/{pid}/{file}")).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(marker))
}

fn status_field(pid: u32, name: &str) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}
