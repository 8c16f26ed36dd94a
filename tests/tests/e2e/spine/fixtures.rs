//! The programs, stores and readings of runs that several subjects share.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};
pub use lantern_tests::json::{assert_ended, text, time};
use lantern_tests::{Lab, Machine, processes, wait_for};
use rusqlite::Connection;
use serde_json::Value;

/// A job on the bench that succeeds at once.
pub const QUICK: &str = "kind = 'command'\nargv = ['true']\n";
/// Notes its run in `started`, then waits for the file `go`.
pub const HOLD: &str = "echo $LANTERN_RUN_ID >> started; until [ -e go ]; do sleep 0.05; done";
/// Notes its run in `started`, and `clash` if another copy is at work.
pub const ALONE: &str = "mkdir lock || touch clash; echo $LANTERN_RUN_ID >> started; sleep 0.02; rmdir lock";
/// Never ends. It leaves a child, an orphan in its own session and a child deaf to SIGTERM, all in `pids`.
pub const TREE: &str = "sleep 600 & echo $! >> draft
    (setsid env -i sleep 600 & echo $! >> draft)
    (trap \"\" TERM; exec sleep 600) & echo $! >> draft
    echo $$ >> draft; mv draft pids; wait";

/// A job that runs a shell text on the bench.
pub fn on_bench(script: &str) -> String {
    format!("kind = 'command'\nargv = ['sh', '-c', '''{script}''']\n")
}

/// A job that runs a named command on the agent.
pub fn on_agent(command: &str) -> String {
    format!("kind = 'command'\nagent = 'firefly'\ncommand = '{command}'\n")
}

/// The table of `agent.toml` that offers a shell text as a command.
pub fn offered(command: &str, script: &str) -> String {
    format!("[commands.{command}]\nargv = ['sh', '-c', '''{script}''']\n")
}

/// An audit of the store `cards`.
pub fn audit(rest: &str) -> String {
    format!("kind = 'audit'\nsnapshot = ['firefly/cards']\n{rest}")
}

/// A running lab whose agent offers the store `cards`, made by this SQL.
pub fn lab_with_cards(sql: &str) -> Lab {
    let lab = Lab::with_agent("[stores.cards]\npath = 'cards.db'\n");
    execute(&lab.agent.path("cards.db"), sql);
    lab
}

pub fn execute(store: &Path, sql: &str) {
    Connection::open(store).unwrap().execute_batch(sql).unwrap();
}

pub fn number(store: &Path, sql: &str) -> i64 {
    Connection::open(store).unwrap().query_row(sql, [], |row| row.get(0)).unwrap()
}

/// A file of cases from `jobs/tests/cases`.
pub fn cases(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn from_now(ms: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_millis(ms)
}

pub fn wait_until(time: Timestamp) {
    wait_for("the clock", || Timestamp::now() > time);
}

pub fn in_state<'a>(runs: &'a [Value], state: &str) -> Vec<&'a Value> {
    runs.iter().filter(|run| run["state"] == state).collect()
}

/// The runs that a program noted in `started`, in order.
pub fn started(machine: &Machine) -> Vec<String> {
    machine.read("started").lines().map(str::to_owned).collect()
}

/// Each multiple of the step from the first run to the last has exactly one run, and none started early.
#[track_caller]
pub fn assert_every_due_time(runs: &[Value], step_ms: i64) {
    let due: Vec<i64> = runs.iter().map(|run| time(&run["scheduled_at"]).as_millisecond()).collect();
    assert!(due[0] % step_ms == 0 && due.windows(2).all(|pair| pair[1] - pair[0] == step_ms), "{due:?}");
    for run in runs.iter().filter(|run| !run["started_at"].is_null()) {
        assert!(time(&run["started_at"]) >= time(&run["scheduled_at"]), "early: {run:#}");
    }
}

/// Waits for [`TREE`] to have grown, and gives its processes.
pub fn grown_tree(machine: &Machine) -> Vec<u32> {
    wait_for("the process tree", || machine.has("pids"));
    let pids: Vec<u32> = machine.read("pids").lines().map(|pid| pid.parse().unwrap()).collect();
    assert_eq!(pids.len(), 4);
    machine.remove("pids");
    pids
}

#[track_caller]
pub fn assert_gone(pids: &[u32]) {
    assert!(!pids.iter().any(|pid| processes::is_alive(*pid)), "some of {pids:?} are still alive");
}

/// Every plain file under a folder.
pub fn files_under(folder: &Path) -> Vec<std::path::PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// Gives a job an `at` that is soon, and returns that time. On a slow machine the time can pass
/// before the coordinator sees the file, so it is set further ahead until it is accepted.
pub fn set_one_off(lab: &Lab, name: &str, keys: &str) -> Timestamp {
    let accepted = (0..6).find_map(|doublings| {
        let at = Timestamp::from_millisecond(from_now(1000 << doublings).as_millisecond()).unwrap();
        lab.job(name, &format!("at = '{at}'\n{keys}"));
        if lab.job_status(name)?["error"].is_null() {
            return Some(at);
        }
        lab.bench.remove(&format!("jobs/{name}.toml"));
        wait_for("the job to go", || lab.job_status(name).is_none());
        None
    });
    accepted.expect("an `at` that is accepted")
}
