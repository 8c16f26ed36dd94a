//! How long a busy writer is held up by a snapshot, beside `VACUUM INTO`.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rusqlite::Connection;

use super::gauge::{Samples, settle, timed, timed_run};
use super::snapshots::{self, ROWS};
use super::table::{beside, row, time};

const ROUNDS: usize = 3;

pub fn measure() -> anyhow::Result<()> {
    for journal in ["WAL", "DELETE"] {
        let lab = snapshots::lab();
        let path = lab.agent.path("store.db");
        let copy = lab.agent.path("copy.db");
        drop(snapshots::make_store(&path, ROWS, journal)?);
        let vacuum = Samples::gather(ROUNDS, |_| {
            let stall = worst_stall(&path, || {
                Ok(open(&path)?.execute("VACUUM INTO ?1", [copy.to_string_lossy()]).map(drop)?)
            })?;
            std::fs::remove_file(&copy)?;
            Ok(stall)
        })?;
        let ours = Samples::gather(ROUNDS, |round| {
            worst_stall(&path, || timed_run(&lab, &format!("audit-{round}")).map(drop))
        })?;
        let ours = ours.median();
        let vacuum = vacuum.median();
        let work =
            format!("Worst stall, {}; no write failed", if journal == "WAL" { "WAL" } else { "rollback journal" });
        row(&work, beside(ours, vacuum), format!("`VACUUM INTO` {}", time(vacuum)), "0.5×", ours <= vacuum / 2.0);
    }
    Ok(())
}

fn open(path: &Path) -> anyhow::Result<Connection> {
    let store = Connection::open(path)?;
    store.busy_timeout(Duration::from_secs(60))?;
    Ok(store)
}

/// The longest commit of a writer that commits every 5 ms all through `work`. A failed write is an error.
fn worst_stall(path: &Path, work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<f64> {
    settle();
    let done = AtomicBool::new(false);
    let write = || {
        let store = open(path)?;
        let mut worst = 0.0_f64;
        while !done.load(Ordering::Relaxed) {
            let (written, ms) =
                timed(|| store.execute("INSERT INTO memories (retrieved, text) VALUES (0, 'a new memory')", []));
            worst = written.map(|_| worst.max(ms))?;
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(worst)
    };
    std::thread::scope(|scope| {
        let writer = scope.spawn(write);
        let worked = work();
        done.store(true, Ordering::Relaxed);
        worked.and(writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
