//! How quickly work starts and ends, beside bare processes and a tuned Temporal.

use std::fs::File;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, ensure};
use serde_json::Value;

use super::gauge::{STAMP, Samples, resident_memory, settle, stamps, timed};
use super::operator::Operator;
use super::table::{mebibytes, row, time};
use crate::{Lab, wait_up_to};

const AT_ONCE: usize = 16;
const THROUGHPUT_RUNS: usize = 4000;
const TICKS: usize = 60;
const PEER: &str = include_str!("../../peers/temporal_peer.py");

pub fn measure() -> anyhow::Result<()> {
    let lab = Lab::with_agent(&format!("[commands.true]\nargv = ['/bin/true']\n[commands.stamp]\nargv = {STAMP}"));
    lab.job("true", "kind = 'command'\nagent = 'firefly'\ncommand = 'true'\noverlap = 'allow'");
    let operator = Operator::connect(&lab)?;
    settle();
    operator.run("true", 20, 1)?;
    let latency = Samples::gather(300, |_| operator.run("true", 1, 1))?.median();
    let rate = THROUGHPUT_RUNS as f64 * 1000.0 / operator.run("true", THROUGHPUT_RUNS, AT_ONCE)?;
    let bare = xargs_rate()?;
    settle();
    lab.job("tick", "kind = 'command'\nagent = 'firefly'\ncommand = 'stamp'\nevery = '1s'");
    let floor = Samples::gather(TICKS, |_| bare_lateness(&lab))?;
    let lateness: Samples = wait_up_to(Duration::from_secs(2 * TICKS as u64), "the schedule to tick", || {
        std::thread::sleep(Duration::from_millis(700));
        Some(stamps(&lab.agent))
            .filter(|stamps| stamps.len() > TICKS)
            .map(|stamps| stamps[1..=TICKS].iter().map(|(_, late)| *late).collect())
    });
    let memory = resident_memory(&lab.bench)? + resident_memory(&lab.agent)?;
    lab.bench.stop();
    lab.agent.stop();

    let peer = temporal(&lab).inspect_err(|cause| eprintln!("Temporal is left out: {cause:#}")).unwrap_or_default();
    let figure = |key: &str| peer[key].as_f64();
    let named = |text: Option<String>| {
        text.map_or_else(|| "Temporal was left out".to_owned(), |text| format!("Temporal {text}"))
    };
    for (work, ms, key) in [
        ("Request to result, median", latency, "latency_ms"),
        ("Lateness of a 1 s schedule, median of 60", lateness.median(), "lateness_median_ms"),
        ("Lateness, worst of 60", lateness.worst(), "lateness_worst_ms"),
    ] {
        row(work, time(ms), named(figure(key).map(time)), "a tenth", figure(key).map(|peer| ms <= peer / 10.0));
    }
    let both = |samples: &Samples| format!("{} and {}", time(samples.median()), time(samples.worst()));
    row("Lateness, median and worst", both(&lateness), format!("a bare loop {}", both(&floor)), "", None);
    row("Lateness, least of 60", time(lateness.quantile(0.0)), "", "never early", lateness.quantile(0.0) >= 0.0);
    let work = "Runs a second, 16 at once";
    let peer_rate = figure("runs_per_second");
    row(
        work,
        format!("{rate:.0}"),
        named(peer_rate.map(|rate| format!("{rate:.0}"))),
        "25 times",
        peer_rate.map(|peer| rate >= 25.0 * peer),
    );
    row(
        work,
        format!("{rate:.0} ({:.2}×)", rate / bare),
        format!("`xargs -P16` {bare:.0}"),
        "0.3×",
        rate >= 0.3 * bare,
    );
    row(
        "Memory of both programs afterwards",
        mebibytes(memory),
        named(peer["memory_bytes"].as_u64().map(mebibytes)),
        "40 MiB",
        memory <= 40 << 20,
    );
    Ok(())
}

/// The least that any durable scheduler on two machines must do: wake, sync a record on each side, and
/// start the program. It runs on the half second, between lantern's ticks, so that both meet the same disk.
fn bare_lateness(lab: &Lab) -> anyhow::Result<f64> {
    let mut record = File::options().append(true).create(true).open(lab.bench.path("bare-record"))?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
    let due = Duration::from_secs((now + Duration::from_millis(500)).as_secs()) + Duration::from_millis(500);
    std::thread::sleep(due - now);
    for _ in 0..2 {
        record.write_all(&[0; 4096])?;
        record.sync_all()?;
    }
    let stamp = Command::new("bash").args(["-c", "echo $EPOCHREALTIME"]).output()?.stdout;
    let started: f64 = String::from_utf8(stamp)?.trim().replace(',', ".").parse()?;
    Ok((started - due.as_secs_f64()) * 1000.0)
}

fn xargs_rate() -> anyhow::Result<f64> {
    let script = format!("seq {THROUGHPUT_RUNS} | xargs -P{AT_ONCE} -n1 /bin/true");
    let (status, ms) = timed(|| Command::new("sh").args(["-c", &script]).status());
    ensure!(status?.success(), "xargs failed");
    Ok(THROUGHPUT_RUNS as f64 * 1000.0 / ms)
}

/// Needs `temporal` on `PATH`, and a `python3` there that has `temporalio`.
fn temporal(lab: &Lab) -> anyhow::Result<Value> {
    let script = lab.bench.write("temporal_peer.py", PEER);
    let mut command = Command::new("python3");
    let output =
        command.arg(script).arg(lab.bench.home()).stdin(Stdio::null()).output().context("python3 is missing")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).lines().last().unwrap_or_default());
    Ok(serde_json::from_slice(&output.stdout)?)
}
