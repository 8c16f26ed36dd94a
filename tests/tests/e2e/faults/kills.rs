//! `kill -9` of either program at random, during commands, snapshots, write-backs and installs.
//!
//! `LANTERN_SOAK_ROUNDS` makes it a soak, and `LANTERN_SOAK_SEED` picks other kills. The seed fixes
//! whom each round kills and after what delay; the machine's own timing does the rest.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use lantern_tests::json::has_ended;
use lantern_tests::{AGENT, Background, BusyWriter, JournalMode, Lab, processes, wait_for};
use serde_json::Value;

use super::{job_on_agent, started_once};

const POLICY: &str = "
[commands.work]
argv = ['./work']
[stores.bank]
path = 'bank.db'
[stores.cards]
path = 'cards.db'
writable = ['cards.n']
[files.a]
path = 'live/a'
check = ['sh', '-c', 'touch checked', '{}']
restart = 'app'
[files.b]
path = 'live/b'
[services.app]
restart = ['sleep', '0.1']";
const WORK: &str = "echo $LANTERN_RUN_ID >> starts; setsid sleep 600 & sleep 0.3; echo done";
const WRITE: &str = "kind = 'writeback'\nagent = 'firefly'\nstore = 'cards'\nsql = ['UPDATE cards SET n = n + 1']";
const CARDS: &str = "CREATE TABLE cards (id INTEGER PRIMARY KEY, n);
    WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 3000)
    INSERT INTO cards SELECT id, 0 FROM ids";
/// These fall due throughout. The others are started by hand, so that the kill can be aimed at them.
const SCHEDULED: [&str; 2] = ["there", "here"];
const JOBS: [&str; 4] = ["there", "here", "audit", "write"];

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |text| text.parse().expect("a whole number"))
}

#[test]
fn random_kills_break_no_promise() {
    let rounds = setting("LANTERN_SOAK_ROUNDS", 8);
    let seed = setting("LANTERN_SOAK_SEED", 1);
    println!("seed {seed}, {rounds} rounds");
    let lab = prepare();
    let mut random = fastrand::Rng::with_seed(seed);
    let writer = BusyWriter::start(&lab.agent.path("bank.db"), JournalMode::Wal);
    lab.start();
    for round in 0..rounds {
        let _callers = start_work(&lab, round);
        // The one wait that is not for a condition: it is the random moment of the kill.
        std::thread::sleep(Duration::from_millis(1 << random.u32(0..9)).mul_f64(1.0 + random.f64()));
        let victims = [&[&lab.agent][..], &[&lab.bench], &[&lab.agent, &lab.bench]][random.usize(..3)].to_vec();
        victims.iter().for_each(|victim| victim.kill());
        for victim in victims {
            let marker = format!("LANTERN_OUT={}", victim.path("runs").display());
            wait_for("a killed program's processes to end", || processes::marked(&marker).is_empty());
        }
        if !lab.bench.is_running() {
            lab.start_bench();
        }
        if !lab.agent.is_running() {
            lab.agent.start();
        }
        wait_for("the agent to answer", || lab.cli(&["flag", "list", AGENT]).status == Some(0));
    }
    settle(&lab);
    check_runs(&lab);
    check_changes(&lab);
    lab.cli(&["verify"]).ok();
    writer.stop();
}

fn prepare() -> Lab {
    let lab = Lab::new();
    lab.agent.write("agent.toml", POLICY);
    for machine in [&lab.agent, &lab.bench] {
        machine.script("work", WORK);
    }
    for file in ["live/a", "live/b"] {
        lab.agent.write(file, "the first version");
    }
    rusqlite::Connection::open(lab.agent.path("cards.db")).unwrap().execute_batch(CARDS).unwrap();
    lab.job("there", &job_on_agent("work", "every = '500ms'"));
    lab.job("here", "kind = 'command'\nargv = ['./work']\nevery = '500ms'");
    // They queue, since the last round's may still be starting again when the next one is asked for.
    let audit = format!("kind = 'audit'\nsnapshot = ['firefly/bank']\n[checks]\ntorn = \"{}\"", BusyWriter::TORN);
    for (name, job) in [("audit", audit.as_str()), ("write", WRITE)] {
        lab.job(name, &format!("overlap = 'queue'\n{job}"));
    }
    lab
}

/// Starts an audit, a write-back and an install, and returns once one of them in turn has just begun.
fn start_work(lab: &Lab, round: u64) -> Vec<Background> {
    wait_for("the last change to end", || changes(lab).iter().all(has_ended));
    std::fs::write(lab.root().join("next"), format!("version {round}\n").repeat(20_000)).unwrap();
    let _ = std::fs::remove_file(lab.agent.path("checked"));
    let install = || lab.bench.spawn(&["install", "firefly/a", "next", "firefly/b", "next"]);
    let run = |job| lab.bench.spawn(&["run", job]);
    match round % 3 {
        0 => {
            let callers = vec![run("audit"), run("write"), install()];
            wait_for("the install to begin", || lab.agent.has("checked"));
            callers
        }
        aim => {
            let [other, job] = if aim == 1 { ["audit", "write"] } else { ["write", "audit"] };
            let callers = vec![install(), run(other)];
            lab.detach(job);
            callers
        }
    }
}

fn changes(lab: &Lab) -> Vec<Value> {
    lab.json(&["changes", "--limit", "1000000"]).as_array().unwrap().clone()
}

/// All work ends once the kills stop, and new work succeeds.
fn settle(lab: &Lab) {
    for job in SCHEDULED {
        lab.cli(&["pause", job]).ok();
    }
    for job in JOBS {
        lab.wait_runs(job, "every run to end", |runs| runs.iter().all(has_ended));
        assert_eq!(lab.run(job)["state"], "succeeded");
    }
    wait_for("every change to end", || changes(lab).iter().all(has_ended));
    assert_eq!(processes::marked(&format!("LANTERN_OUT={}", lab.root().display())), [0; 0]);
}

fn check_runs(lab: &Lab) {
    let time = |value: &Value| value.as_str().map(|text| text.parse::<Timestamp>().unwrap().as_millisecond());
    for job in JOBS {
        let runs = lab.runs(job);
        let mut states = BTreeMap::<String, u32>::new();
        for run in &runs {
            let state = run["state"].as_str().unwrap();
            assert!(["succeeded", "skipped", "lost"].contains(&state) && run["reason"] != "", "{run:#}");
            assert!(time(&run["started_at"]).is_none_or(|at| Some(at) >= time(&run["scheduled_at"])), "{run:#}");
            *states
                .entry(if run["attempt"].as_u64() > Some(1) { "started again" } else { state }.into())
                .or_default() += 1;
        }
        println!("{job}: {states:?}");
        if !SCHEDULED.contains(&job) {
            continue;
        }
        // The one run by hand has a random id, which does not end in a time.
        let scheduled = runs.iter().filter(|run| run["id"].as_str().unwrap().ends_with('Z'));
        let mut due: Vec<i64> = scheduled.filter_map(|run| time(&run["scheduled_at"])).collect();
        due.sort();
        assert!(due.len() > 1 && due.windows(2).all(|pair| pair[1] - pair[0] == 500), "{job} fell due at {due:?}");
        let started = started_once(if job == "here" { &lab.bench } else { &lab.agent });
        for run in runs.iter().filter(|run| run["state"] != "lost") {
            assert_eq!(started.contains(run["id"].as_str().unwrap()), run["state"] == "succeeded", "{run:#}");
        }
        for id in runs.iter().filter(|run| run["state"] == "succeeded").filter_map(|run| run["id"].as_str()) {
            assert_eq!(lab.bench.read(&format!("runs/{id}.{}/log", last_turn(lab, id))), "done\n", "{id}");
        }
    }
}

/// A run that an agent never received is sent again under the next number.
fn last_turn(lab: &Lab, id: &str) -> u32 {
    (1..20).rfind(|turn| lab.bench.has(&format!("runs/{id}.{turn}"))).unwrap_or(1)
}

/// Each change is whole or absent, and the record says which.
fn check_changes(lab: &Lab) {
    let changes = changes(lab);
    let mut states = BTreeMap::<String, u32>::new();
    changes
        .iter()
        .for_each(|change| *states.entry(format!("{} {}", change["kind"], change["state"])).or_default() += 1);
    println!("changes: {}", format!("{states:?}").replace("\\\"", ""));
    let done =
        |kind: &str| changes.iter().filter(|change| change["kind"] == kind && change["state"] == "succeeded").count();

    let cards = rusqlite::Connection::open(lab.agent.path("cards.db")).unwrap();
    let counts =
        cards.query_row("SELECT min(n), max(n) FROM cards", [], |row| Ok([row.get::<_, usize>(0)?, row.get(1)?]));
    assert_eq!(counts.unwrap(), [done("writeback"); 2]);

    let a = lab.agent.read("live/a");
    let b = lab.agent.read("live/b");
    let is_whole = a.lines().count() == 20_000;
    assert!(a == b && is_whole == (done("install") > 0), "a has {} bytes and b {}", a.len(), b.len());
    let left = std::fs::read_dir(lab.agent.path("live")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(left.count(), 2, "a temporary file was left beside the installed ones");
}
