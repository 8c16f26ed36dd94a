//! Runs the real `lantern demo`: its figures, and that it leaves no file or process however it ends.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::{Value, json};

/// A step at which the coordinator, the agent and the simulated Piper are all up.
const UNDER_WAY: &str = "2. A scheduled audit";

/// Somewhere outside the checkout, with an awkward temporary folder and homes that the demo must not use.
struct Machine {
    folder: tempfile::TempDir,
}

impl Machine {
    fn new() -> Self {
        let machine = Self { folder: tempfile::tempdir().unwrap() };
        std::fs::create_dir(machine.temporary()).unwrap();
        machine
    }

    fn temporary(&self) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join("it's \"my\" témp")
    }

    fn demo(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lantern"));
        command.arg("demo").args(arguments).current_dir(self.folder.path()).env("TMPDIR", self.temporary());
        for variable in ["HOME", "XDG_DATA_HOME", "LANTERN_HOME", "LANTERN_AGENT_HOME"] {
            command.env(variable, self.folder.path().join("real"));
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        command
    }

    fn start(&self, arguments: &[&str]) -> Running {
        let mut child = self.demo(arguments).spawn().unwrap();
        Running { stdout: child.stdout.take().map(BufReader::new), child }
    }

    /// Puts a script of this name first on the demo's `PATH`.
    fn demo_with(&self, program: &str, script: &str, arguments: &[&str]) -> Output {
        let bin = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        std::fs::write(bin.path().join(program), format!("#!/bin/sh\n{script}\n")).unwrap();
        std::fs::set_permissions(bin.path().join(program), std::fs::Permissions::from_mode(0o755)).unwrap();
        let path = format!("{}:{}", bin.path().display(), std::env::var("PATH").unwrap());
        self.demo(arguments).env("PATH", path).output().unwrap()
    }

    /// Every process of the demo, supervisors included, has a `TMPDIR` under ours.
    fn processes(&self) -> Vec<String> {
        let ours = format!("TMPDIR={}", self.temporary().display());
        let read = |path: PathBuf| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
        let all = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        let found = all.filter(|process| read(process.join("environ")).contains(&ours));
        found.map(|process| read(process.join("cmdline")).replace('\0', " ")).collect()
    }

    fn assert_nothing_is_left(&self) {
        assert_eq!(self.processes(), [""; 0]);
        let names = |folder: PathBuf| folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
        assert_eq!(names(self.temporary()), Vec::<PathBuf>::new());
        assert_eq!(names(self.folder.path().canonicalize().unwrap()), [self.temporary()]);
    }
}

struct Running {
    child: Child,
    stdout: Option<BufReader<ChildStdout>>,
}

impl Running {
    /// All that it printed, up to the first line that starts so.
    fn read_until(&mut self, start: &str) -> String {
        let mut printed = String::new();
        for line in self.stdout.as_mut().unwrap().lines().map(Result::unwrap) {
            printed += &format!("{line}\n");
            if line.starts_with(start) {
                return printed;
            }
        }
        panic!("it never printed {start:?}:\n{printed}\n{:?}", self.end());
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Its exit status and stderr.
    fn end(&mut self) -> (Option<i32>, String) {
        let mut stderr = String::new();
        self.child.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        (self.child.wait().unwrap().code(), stderr)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn the_figures_are_those_that_were_simulated() {
    let machine = Machine::new();
    let output = machine.demo(&["--json"]).output().unwrap();
    let document: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(output.status.success(), "{document:#}");
    assert_eq!(document["simulated"], true);
    let expected = [
        json!({ "queue.origin": "schedule", "queue.rows": 35, "queue.explored": 4, "queue.open": 31 }),
        json!({ "insights.active": 132, "insights.cite_derived": 46, "insights.cite_deleted": 11 }),
        json!({ "workers.results": 799, "workers.timed_out": 12, "events.rotated_questions": 120 }),
        json!({ "off_switch.state": "skipped", "flag.during": "off", "flag.byte_identical": true }),
        json!({ "phone.by": "phone", "phone.reverted": true }),
        json!({ "restart.starts_while_busy": 1, "restart.starts_after": 2, "install.backup_is_the_old_file": true }),
        json!({ "outcomes.rehearsed": 1522, "outcomes.written": 1522, "outcomes.second_run_changed": 0 }),
        json!({ "outcomes.helped": 757, "outcomes.hurt": 88, "outcomes.mixed": 6, "outcomes.none": 671 }),
        json!({ "cards.lookups": 8594, "cards.helped": 757, "cards.hurt": 88 }),
        json!({ "retired.memories": 128, "retired.derived": 128, "retired.still_active": 4 }),
        json!({ "undone.insights.active": 132, "undone.cards.labelled": 0, "undone.cards.helped": 0 }),
        json!({ "trend.active": "132 4 132", "history.memory": "undo writeback" }),
        json!({ "trial.points": 34.0, "delayed.points": 38.9, "headline.before": 55.1, "headline.now": 62.9 }),
        json!({ "experiment.false_conclusion.estimate": -20.4, "experiment.left_at": "on" }),
        json!({ "follow_up.right": 41, "follow_up.rows": 45, "follow_up.score_before": 73.7, "follow_up.score": 76.2 }),
        json!({ "judged.agreed": 43, "judged.reviewed": 2, "judged.right": 41, "judged.percent": 91.1 }),
        json!({ "report.L1.repeats": 6, "report.L1.chances": 799, "report.L4.repeats": 1, "report.L4.weak": true }),
        json!({ "report.timeouts.L1": "10 of 24", "report.timeouts.L4": "2 of 24" }),
        json!({ "report.timeouts.no lesson": "12 of 24", "report.guarded": "112 of 799" }),
    ];
    for (name, value) in expected.iter().flat_map(|group| group.as_object().unwrap()) {
        assert_eq!(&document["figures"][name], value, "{name}");
    }
    machine.assert_nothing_is_left();
}

#[test]
fn serve_prints_every_routine_and_keeps_the_dashboard_up_until_interrupted() {
    let machine = Machine::new();
    let mut demo = machine.start(&["--serve"]);
    let printed = demo.read_until("http://");
    for words in [
        "are simulated",
        "35 questions: 4 explored, 31 open",
        "Of 132 active insights, 46 cite derived rows, 11 cite deleted ones",
        "8594 lookups, 1522 with a card shown, 1522 labelled",
        "128 insights are retired",
        ": byte-identical",
        "so 73.7 becomes 76.2",
        "| L1: 6 repeats in 799",
        "| Marked weak",
        "checks against the simulated data passed",
        "works for 15 minutes",
    ] {
        assert!(printed.contains(words), "{words:?} is not in:\n{printed}");
    }
    let address = printed.lines().last().unwrap().split('/').nth(2).unwrap();
    let for_another = printed.lines().rev().nth(1).unwrap().replacen("lantern", "\"$0\"", 1);
    let another = Command::new("sh").args(["-c", &for_another, env!("CARGO_BIN_EXE_lantern")]).output().unwrap();
    assert!(another.stdout.starts_with(format!("http://{address}/login").as_bytes()), "{another:?}");
    let mut dashboard = std::net::TcpStream::connect(address).unwrap();
    write!(dashboard, "GET /metrics HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").unwrap();
    let metrics = std::io::read_to_string(dashboard).unwrap();
    assert!(metrics.starts_with("HTTP/1.1 200") && metrics.contains("curiosity-queue"), "{metrics}");
    kill_process_group(demo.pid(), Signal::INT).unwrap();
    assert_eq!(demo.end(), (Some(0), String::new()));
    machine.assert_nothing_is_left();
}

#[test]
fn a_wrong_outcome_is_named_and_exits_1() {
    let machine = Machine::new();
    let output = machine.demo_with("tail", "echo one line", &[]);
    let printed = String::from_utf8_lossy(&output.stdout);
    assert_eq!(output.status.code(), Some(1), "{printed}");
    assert!(printed.contains("WRONG: command.lines is 1, and should be 2"), "{printed}");
    assert!(printed.contains("checks went wrong"), "{printed}");
    machine.assert_nothing_is_left();
}

#[test]
fn an_error_part_way_gives_its_cause_and_leaves_nothing() {
    let machine = Machine::new();
    let output = machine.demo_with("tail", "echo out of order; exit 9", &["--json"]);
    let document: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(document["error"].as_str().unwrap().contains("out of order"), "{document}");
    machine.assert_nothing_is_left();
}

#[test]
fn a_signal_part_way_leaves_nothing() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let machine = Machine::new();
        let mut demo = machine.start(&[]);
        demo.read_until(UNDER_WAY);
        kill_process_group(demo.pid(), signal).unwrap();
        assert_eq!(demo.end(), (Some(1), "error: the demo was interrupted\n".to_owned()));
        machine.assert_nothing_is_left();
    }
}

#[test]
fn a_closed_stdout_ends_it_quietly_and_leaves_nothing() {
    let machine = Machine::new();
    let mut demo = machine.start(&["--serve"]);
    demo.read_until(UNDER_WAY);
    demo.stdout = None;
    assert_eq!(demo.end(), (Some(0), String::new()));
    machine.assert_nothing_is_left();
}

#[test]
fn its_processes_end_even_when_it_is_killed() {
    let machine = Machine::new();
    let mut demo = machine.start(&[]);
    demo.read_until(UNDER_WAY);
    let running = machine.processes();
    for server in ["lantern serve", "lantern-agent serve"] {
        assert!(running.iter().any(|line| line.contains(server)), "{server} is not among {running:?}");
    }
    kill_process(demo.pid(), Signal::KILL).unwrap();
    let began = Instant::now();
    while !machine.processes().is_empty() {
        assert!(began.elapsed() < Duration::from_secs(60), "still running: {:?}", machine.processes());
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_missing_temporary_folder_is_named_with_the_remedy() {
    let machine = Machine::new();
    let output = machine.demo(&[]).env("TMPDIR", machine.temporary().join("missing")).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1));
    assert!(stderr.contains("missing; set TMPDIR"), "{stderr}");
    machine.assert_nothing_is_left();
}
