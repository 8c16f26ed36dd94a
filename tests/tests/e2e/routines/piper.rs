//! Simulated stores on the agent's machine, and reading what lantern says about them.

use std::path::{Path, PathBuf};

pub use lantern_tests::json::{assert_ended, text, time};
use lantern_tests::{Lab, Machine, PATIENCE};
use rusqlite::Connection;
use serde_json::Value;

/// A job on the bench that succeeds at once, for others to follow.
pub const TRIAL: &str = "kind = 'command'\nargv = ['true']";

fn connect(machine: &Machine, file: &str) -> Connection {
    let connection = Connection::open(machine.path(file)).unwrap();
    connection.busy_timeout(PATIENCE).unwrap();
    connection
}

pub fn execute(machine: &Machine, file: &str, sql: &str) {
    connect(machine, file).execute_batch(sql).unwrap();
}

/// The query's one column, as SQL literals with spaces between them.
pub fn column(machine: &Machine, file: &str, query: &str) -> String {
    let query = format!("WITH found(it) AS ({query}) SELECT coalesce(group_concat(quote(it), ' '), '') FROM found");
    connect(machine, file).query_row(&query, [], |row| row.get(0)).unwrap()
}

#[track_caller]
pub fn assert_says(value: &Value, words: &str) {
    assert!(value.to_string().contains(words), "expected {words:?} in {value:#}");
}

#[track_caller]
pub fn assert_near(figure: &Value, expected: f64, within: f64) {
    assert!(figure.as_f64().is_some_and(|figure| (figure - expected).abs() <= within), "{figure} is not {expected}");
}

/// Newest first.
pub fn changes(lab: &Lab) -> Vec<Value> {
    lab.json(&["changes"]).as_array().unwrap().clone()
}

pub fn take_agent_offline(lab: &Lab) {
    lab.agent.kill();
    lab.wait_online(lantern_tests::AGENT, false);
}

/// Waits for the job's run at this place, oldest first, to end.
#[track_caller]
pub fn ended_run(lab: &Lab, job: &str, index: usize) -> Value {
    let ended = |runs: &[Value]| runs.get(index).is_some_and(|run| !run["finished_at"].is_null());
    lab.wait_runs(job, &format!("run {index} to end"), ended).swap_remove(index)
}

/// The files under `folder` that hold these bytes.
pub fn files_holding(folder: &Path, needle: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let holds = |path: &Path| std::fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(needle));
    let found = paths.flat_map(|path| match path.is_dir() {
        true => files_holding(&path, needle),
        false => Vec::from_iter((path.is_file() && holds(&path)).then_some(path)),
    });
    found.collect()
}
