//! What a store of many files costs, beside `tar` over the same folder and beside a tenth as many.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};

use super::gauge::{Samples, peak_memory, settle, timed, timed_run};
use super::table::{beside, mebibytes, megabytes, row, time};
use crate::Lab;

const FILES: usize = 10_000;
const ROUNDS: usize = 3;
/// How far from linear is still taken for it.
const SLACK: f64 = 1.25;

struct Figures {
    first_ms: f64,
    tar_ms: f64,
    changed_ms: f64,
    changed_bytes_sent: u64,
    peak_bytes: [u64; 2],
}

/// A simulated worker's result, of about 1 KB.
fn write_result(runs: &Path, run: usize) -> std::io::Result<()> {
    let mut random = fastrand::Rng::with_seed(run as u64);
    let summary: String = std::iter::repeat_with(|| random.alphanumeric()).take(1000).collect();
    let folder = runs.join(format!("{:016x}", random.u64(..)));
    std::fs::create_dir_all(&folder)?;
    std::fs::write(folder.join("result.json"), format!(r#"{{"run": {run}, "status": "ok", "summary": "{summary}"}}"#))
}

/// The time of the whole run, and the bytes that the agent sent.
fn audit(lab: &Lab, store: usize, files: usize) -> anyhow::Result<(f64, u64)> {
    settle();
    let (run, ms) = timed_run(lab, &format!("audit-{store}"))?;
    ensure!(run["result"]["queries"]["ok"][0]["n"] == files, "the audit did not count {files} results");
    Ok((ms, run["result"]["snapshots"][0]["bytes_sent"].as_u64().context("no snapshot")?))
}

fn tar(lab: &Lab) -> anyhow::Result<f64> {
    let mut tar = Command::new("tar");
    tar.args(["-cf", "runs.tar", "results"]).current_dir(lab.agent.home());
    let (status, ms) = timed(|| tar.status());
    ensure!(status?.success(), "tar failed");
    Ok(ms)
}

fn with_files(files: usize) -> anyhow::Result<Figures> {
    // One store under several names, since each name starts with nothing on the bench.
    let stores: String = (0..ROUNDS).map(|n| format!("[stores.s{n}]\npath = 'results/*/result.json'\n")).collect();
    let lab = Lab::with_agent(&stores);
    let query = "SELECT count(*) AS n FROM log WHERE json ->> 'status' = 'ok'";
    for n in 0..ROUNDS {
        lab.job(&format!("audit-{n}"), &format!("kind = 'audit'\nsnapshot = ['firefly/s{n}']\nqueries.ok = {query:?}"));
    }
    let runs = lab.agent.path("results");
    (0..files).try_for_each(|run| write_result(&runs, run))?;
    let tar_ms = Samples::gather(ROUNDS, |_| tar(&lab))?.median();
    let first_ms = Samples::gather(ROUNDS, |store| Ok(audit(&lab, store, files)?.0))?.median();
    let mut changed_bytes_sent = 0;
    let changed = Samples::gather(ROUNDS, |round| {
        let new = files + round * files / 100..files + (round + 1) * files / 100;
        new.clone().try_for_each(|run| write_result(&runs, run))?;
        let (ms, bytes_sent) = audit(&lab, 0, new.end)?;
        changed_bytes_sent = bytes_sent;
        Ok(ms)
    })?;
    let peak_bytes = [peak_memory(&lab.bench)?, peak_memory(&lab.agent)?];
    Ok(Figures { first_ms, tar_ms, changed_ms: changed.median(), changed_bytes_sent, peak_bytes })
}

pub fn measure() -> anyhow::Result<()> {
    let tenth = with_files(FILES / 10)?;
    let all = with_files(FILES)?;
    for (work, ms, tenth_ms) in [
        ("First snapshot of 10,000 files of 1 KB", all.first_ms, tenth.first_ms),
        ("After 1% more arrive", all.changed_ms, tenth.changed_ms),
    ] {
        let linear = 10.0 * tenth_ms;
        let baseline = format!("ten times that of a tenth: {}; `tar` {}", time(linear), time(all.tar_ms));
        row(work, beside(ms, linear), baseline, "linear (1.25×)", ms <= SLACK * linear);
    }
    let new_bytes = FILES as u64 / 100 * 1050;
    let sent = all.changed_bytes_sent;
    row("Bytes sent for those", megabytes(sent), format!("the new files {}", megabytes(new_bytes)), "", None);
    let in_words = |[bench, agent]: [u64; 2]| format!("coordinator {}, agent {}", mebibytes(bench), mebibytes(agent));
    let is_linear = all.peak_bytes.iter().zip(tenth.peak_bytes).all(|(all, tenth)| *all <= 10 * tenth);
    let baseline = format!("for a tenth: {}", in_words(tenth.peak_bytes));
    row("Peak memory", in_words(all.peak_bytes), baseline, "at most linear", is_linear);
    Ok(())
}
