//! The simulated work store: two weeks of worker runs, with the causes of their timeouts.

use std::iter::repeat_n;
use std::path::Path;

use fastrand::Rng;
use jiff::Timestamp;
use lantern_base::moment::plus_ms;
use rusqlite::{Connection, params};
use serde_json::json;

use super::{DAY_MS, HOUR_MS};
use crate::demo::files::put;

/// Runs that ended in a way that can be scored.
pub const THIS_WEEK: usize = 799;
const LAST_WEEK: usize = 640;
pub const LOST: usize = 3;
pub const GUARDED: usize = 112;
/// Timeouts, this week and last.
pub const ON_A_SERVER: [usize; 2] = [6, 4];
pub const ON_A_PROMPT: [usize; 2] = [1, 1];
pub const ON_ANYTHING_ELSE: [usize; 2] = [5, 7];
const REJECTED_A_WEEK: usize = 20;
const INSTALLS_A_WEEK: usize = 40;

const SCHEMA: &str = "
CREATE TABLE runs (id INTEGER PRIMARY KEY, turn INTEGER NOT NULL, task TEXT NOT NULL, started_at TEXT NOT NULL,
    status TEXT NOT NULL, cause TEXT, log_tail TEXT, severity TEXT, verifier TEXT, interventions INTEGER NOT NULL,
    heartbeat_at TEXT);
CREATE INDEX runs_by_turn ON runs (turn);";

#[derive(Clone, Copy)]
pub struct Ending {
    pub status: &'static str,
    task: &'static str,
    cause: Option<&'static str>,
    log_tail: &'static str,
}

const BUILT: Ending = Ending { status: "ok", task: "build", cause: None, log_tail: "All tests passed." };
const INSTALLED: Ending = Ending { task: "install", log_tail: "Installed 3 packages.", ..BUILT };
const REJECTED: Ending = Ending { status: "rejected", log_tail: "2 tests failed.", ..BUILT };
const SERVER: Ending = timeout("build", "foreground server", "Listening on port 8000");
/// Its log does not bear out the cause on record, which is what a judge is there to notice.
const PROMPT: Ending = timeout("install", "interactive prompt", "Resolving the mirror's address");
const SLOW: Ending = timeout("build", "slow download", "Fetched 31 of 480 MB");

const fn timeout(task: &'static str, cause: &'static str, log_tail: &'static str) -> Ending {
    Ending { status: "timed_out", task, cause: Some(cause), log_tail }
}

/// The run at index N was launched by turn N + 1.
pub struct Run {
    pub ending: Ending,
    started_at: Timestamp,
    guarded: bool,
}

pub fn runs(now: Timestamp, random: &mut Rng) -> Vec<Run> {
    let mut runs = Vec::new();
    for (week, total) in [THIS_WEEK, LAST_WEEK].into_iter().enumerate() {
        let unusual = [
            (SERVER, ON_A_SERVER[week]),
            (PROMPT, ON_A_PROMPT[week]),
            (SLOW, ON_ANYTHING_ELSE[week]),
            (REJECTED, REJECTED_A_WEEK),
            (INSTALLED, INSTALLS_A_WEEK),
        ];
        let endings = unusual.into_iter().flat_map(|(ending, count)| repeat_n(ending, count));
        for (index, ending) in endings.chain(std::iter::repeat(BUILT)).take(total).enumerate() {
            // Clear of the week's ends, which move by an hour when the clocks change.
            let age_ms = week as i64 * 7 * DAY_MS + random.i64(3 * HOUR_MS..7 * DAY_MS - 3 * HOUR_MS);
            runs.push(Run { ending, started_at: plus_ms(now, -age_ms), guarded: index < GUARDED });
        }
    }
    for status in repeat_n("lost", LOST).chain(["running"]) {
        let ending = Ending { status, log_tail: "", ..BUILT };
        runs.push(Run { ending, started_at: plus_ms(now, -HOUR_MS), guarded: false });
    }
    runs
}

pub fn fill(store: &Connection, runs: &[Run]) -> anyhow::Result<()> {
    store.execute_batch(SCHEMA)?;
    let mut insert = store.prepare("INSERT INTO runs VALUES (?1, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, NULL)")?;
    for (id, Run { ending, started_at, guarded }) in (1_i64..).zip(runs) {
        let Ending { status, task, cause, log_tail } = *ending;
        let severity = cause.map(|_| if id % 3 == 0 { "major" } else { "minor" });
        let verifier = match status {
            "ok" => Some("passed"),
            "rejected" => Some("failed"),
            _ => None,
        };
        insert.execute(params![
            id,
            task,
            started_at.to_string(),
            status,
            cause,
            log_tail,
            severity,
            verifier,
            guarded
        ])?;
    }
    Ok(())
}

/// Each of this week's runs has a folder, with its result and a file that is no part of the store.
pub fn write_results(folder: &Path, runs: &[Run]) -> anyhow::Result<()> {
    for (id, Run { ending, started_at, .. }) in (1..).zip(&runs[..THIS_WEEK]) {
        let result =
            json!({ "task": ending.task, "started_at": started_at, "status": ending.status, "cause": ending.cause });
        put(&folder.join(format!("{id:04}/result.json")), &format!("{result:#}\n"))?;
        put(&folder.join(format!("{id:04}/output.log")), ending.log_tail)?;
    }
    Ok(())
}

pub fn beat(store: &Connection, now: Timestamp) -> anyhow::Result<()> {
    store.execute("UPDATE runs SET heartbeat_at = ?1 WHERE status = 'running'", [now.to_string()])?;
    Ok(())
}
