//! Snapshots of a log while the real logrotate rotates it, as fast as it can.

use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};

use lantern_tests::Lab;

const ROTATIONS: u64 = 25;
const LINES_A_PART: u64 = 200;

fn logrotate() -> Option<&'static str> {
    let found = ["logrotate", "/usr/sbin/logrotate"];
    let found = found.into_iter().find(|program| Command::new(program).arg("--version").output().is_ok());
    if found.is_none() {
        assert!(std::env::var_os("LANTERN_TEST_ALL").is_none(), "LANTERN_TEST_ALL needs logrotate installed");
        // Unlike `eprintln!`, this is not captured by the test harness.
        let _ = writeln!(std::io::stderr(), "logrotate is not installed, so a test is left out");
    }
    found
}

/// The writer rests during each rotation, since `copytruncate` itself loses what is written then. Without `appends`
/// it keeps its place in the file, and so leaves NULs before its lines.
fn assert_whole_throughout(directives: &[&str], appends: bool) {
    let Some(logrotate) = logrotate() else { return };
    let lab = Lab::with_agent("[stores.log]\npath = 'logs/events.jsonl'\n[stores.folder]\npath = 'logs'");
    let log = lab.agent.write("logs/events.jsonl", "");
    let settings = format!("\"{}\" {{\nrotate {ROTATIONS}\n{}\n}}\n", log.display(), directives.join("\n"));
    let settings = lab.agent.write("logrotate.conf", settings);
    let state = lab.agent.path("logrotate.state");
    let written = AtomicU64::new(0);
    let snapshots = AtomicU64::new(0);
    let rotate = || {
        let open = || File::options().write(true).append(appends).open(&log).unwrap();
        let mut file = open();
        for rotation in 0..ROTATIONS {
            let numbers = rotation * LINES_A_PART..(rotation + 1) * LINES_A_PART;
            file.write_all(numbers.clone().map(|n| format!("{{\"n\": {n}}}\n")).collect::<String>().as_bytes())
                .unwrap();
            written.store(numbers.end, Ordering::SeqCst);
            // However slow snapshots are, they are spread over the rotations.
            lantern_tests::wait_for("a snapshot", || snapshots.load(Ordering::SeqCst) >= rotation / 3);
            let rotated = Command::new(logrotate).arg("-f").arg("-s").args([&state, &settings]).output().unwrap();
            assert!(rotated.status.success(), "{rotated:?}");
            if !directives.contains(&"copytruncate") {
                file = open();
            }
        }
    };
    std::thread::scope(|scope| {
        let rotating = scope.spawn(rotate);
        for store in ["firefly/log", "firefly/folder"].into_iter().cycle() {
            let is_last = rotating.is_finished();
            let at_least = written.load(Ordering::SeqCst);
            let snapshot = lab.json(&["snapshot", store, "--out", "copy"]);
            let copy = std::fs::read_to_string(lab.root().join("copy")).unwrap();
            let numbers = copy.split("{\"n\": ").skip(1).map(|rest| rest.split_once('}').unwrap().0.parse().unwrap());
            let mut numbers: Vec<u64> = numbers.collect();
            if store == "firefly/folder" {
                // An archive's order is not that of the rows.
                numbers.sort_unstable();
            }
            let count = numbers.len() as u64;
            assert!(count >= at_least && numbers.into_iter().eq(0..count), "{count} of {at_least}: {snapshot:#}");
            assert_eq!((&snapshot["lines"], &snapshot["bad_lines"]), (&count.into(), &0.into()));
            snapshots.fetch_add(1, Ordering::SeqCst);
            if is_last {
                break;
            }
        }
    });
}

#[test]
fn renaming_loses_and_repeats_nothing() {
    assert_whole_throughout(&["create"], true);
}

#[test]
fn renaming_and_compressing_loses_and_repeats_nothing() {
    assert_whole_throughout(&["create", "compress", "delaycompress"], true);
}

#[test]
fn copytruncate_loses_and_repeats_nothing() {
    assert_whole_throughout(&["copytruncate"], true);
}

#[test]
fn copytruncate_with_padding_and_compression_loses_and_repeats_nothing() {
    assert_whole_throughout(&["copytruncate", "compress"], false);
}
