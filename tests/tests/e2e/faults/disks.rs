//! A full disk on either machine, made with a small tmpfs.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use lantern_tests::{AGENT, Lab, Outcome, wait_for};

use super::{POLICY, begin, job_on_agent, leave_out, started_once, wait_warning};

const MORE_POLICY: &str = "
[commands.bulky]
argv = ['sh', '-c', 'head -c 6000000 /dev/zero > $LANTERN_OUT/file']
[stores.cards]
path = 'cards.db'
writable = ['cards.n']
[files.code]
path = 'code.txt'";

/// Unmounted when dropped.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn at(folder: &Path) -> Option<Self> {
        std::fs::create_dir_all(folder).unwrap();
        let mounted = Command::new("mount").args(["-t", "tmpfs", "-o", "size=48m", "tmpfs"]).arg(folder).output();
        if !mounted.is_ok_and(|output| output.status.success()) {
            leave_out("it must mount a tmpfs, so run it as root or under `unshare -rm`");
            return None;
        }
        Some(Self(folder.to_owned()))
    }

    fn fill_but_for(&self, bytes: u64) {
        let mut filler = std::fs::File::options().create(true).append(true).open(self.0.join("filler")).unwrap();
        while filler.write_all(&[1; 64 << 10]).is_ok() {}
        filler.set_len(filler.metadata().unwrap().len() - bytes).unwrap();
    }

    fn make_room(&self) {
        std::fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).output();
    }
}

/// With a store of 6 MB, and a job of each kind that needs about that much room.
fn start(lab: &Lab) {
    lab.cli(&["init", "--listen", &lab.listen(), "--web", &lab.web()]).ok();
    // Not by a rename, which cannot cross to another disk.
    let put = |path: PathBuf, text: &str| std::fs::write(path, text).unwrap();
    std::fs::create_dir_all(lab.agent.home()).unwrap();
    put(lab.agent.path("agent.toml"), &format!("{POLICY}{MORE_POLICY}"));
    put(lab.agent.path("code.txt"), "old");
    let cards = "CREATE TABLE cards (id INTEGER PRIMARY KEY, n, padding);
        WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 6000)
        INSERT INTO cards SELECT id, 0, randomblob(1000) FROM ids";
    rusqlite::Connection::open(lab.agent.path("cards.db")).unwrap().execute_batch(cards).unwrap();
    let jobs = [
        ("note", job_on_agent("note", "")),
        ("held", job_on_agent("held", "")),
        ("bulky", job_on_agent("bulky", "")),
        ("audit", "kind = 'audit'\nsnapshot = ['firefly/cards']".into()),
        ("write", "kind = 'writeback'\nagent = 'firefly'\nstore = 'cards'\nsql = ['UPDATE cards SET n = 1']".into()),
    ];
    jobs.iter().for_each(|(name, text)| put(lab.bench.path(&format!("jobs/{name}.toml")), text));
    lab.start();
}

#[track_caller]
fn fails_for_room(outcome: Outcome) -> Outcome {
    let said = format!("{}{}", outcome.text(), outcome.stderr);
    let names_the_cause = ["disk is full", "too full", "No space left"].iter().any(|words| said.contains(words));
    assert!(outcome.status != Some(0) && names_the_cause, "expected a full disk from {outcome}");
    outcome
}

#[test]
fn on_a_full_bench_runs_fail_with_that_cause_and_work_resumes_with_room() {
    let lab = Lab::empty();
    let Some(disk) = SmallDisk::at(lab.bench.home()) else { return };
    start(&lab);
    let held = begin(&lab, "held");

    disk.fill_but_for(4 << 20);
    fails_for_room(lab.cli(&["run", "audit"])).exits(1);
    let bulky = fails_for_room(lab.cli(&["run", "bulky", "--json"])).exits(1).json();
    assert_eq!(bulky["files"], serde_json::json!([]));
    assert_eq!(lab.json(&["snapshots"]), serde_json::json!([]));

    disk.fill_but_for(0);
    fails_for_room(lab.cli(&["run", "note"]));
    wait_warning(&lab, "is full");
    disk.make_room();
    lab.wait_online(AGENT, true);
    std::fs::write(lab.agent.path("go"), "").unwrap();
    lab.wait_state(&held, "succeeded");
    for job in ["note", "audit", "bulky"] {
        assert_eq!(lab.run(job)["state"], "succeeded");
    }
    assert!(!lab.json(&["status"])["warnings"].to_string().contains("full"));
    started_once(&lab.agent);
    lab.cli(&["verify"]).ok();
}

#[test]
fn a_result_that_a_full_ledger_cannot_take_is_kept_until_it_can() {
    let lab = Lab::empty();
    let Some(disk) = SmallDisk::at(lab.bench.home()) else { return };
    start(&lab);
    let held = begin(&lab, "held");
    disk.fill_but_for(0);
    lab.agent.write("go", "");
    wait_for("the ledger to fail", || lab.bench.log().contains("cannot write the ledger"));
    disk.make_room();
    wait_for("the coordinator to serve", || lab.cli(&["status"]).status == Some(0));
    lab.wait_state(&held, "succeeded");
    lab.cli(&["logs", &held]).ok().says("released");
}

#[test]
fn on_a_full_agent_nothing_is_half_written_and_work_resumes_with_room() {
    let lab = Lab::empty();
    let Some(disk) = SmallDisk::at(lab.agent.home()) else { return };
    start(&lab);
    let code = vec![b'x'; 3 << 20];
    let store = std::fs::read(lab.agent.path("cards.db")).unwrap();
    std::fs::write(lab.root().join("new.txt"), &code).unwrap();
    let install = ["install", "firefly/code", "new.txt"];

    for room in [2 << 20, 0] {
        disk.fill_but_for(room);
        for arguments in [&["run", "bulky"][..], &["run", "write"], &["run", "audit"], &install] {
            fails_for_room(lab.cli(arguments)).exits(1);
        }
        assert!(lab.agent.read("code.txt") == "old" && std::fs::read(lab.agent.path("cards.db")).unwrap() == store);
    }
    disk.fill_but_for(0);
    fails_for_room(lab.cli(&["run", "note"])).exits(1);
    lab.agent.cli(&["off"]).ok();
    lab.agent.cli(&["on"]).ok();

    disk.make_room();
    for job in ["note", "audit", "write", "bulky"] {
        assert_eq!(lab.run(job)["state"], "succeeded");
    }
    lab.cli(&install).ok();
    assert!(lab.agent.read("code.txt").as_bytes() == code);
}

#[test]
fn status_warns_of_an_agents_disk_before_it_is_full_and_until_it_has_room() {
    let lab = Lab::empty();
    let Some(disk) = SmallDisk::at(lab.agent.home()) else { return };
    start(&lab);
    disk.fill_but_for(1500 << 10);
    wait_warning(&lab, "firefly's home is nearly full");
    assert_eq!(lab.run("note")["state"], "succeeded");
    disk.make_room();
    wait_for("the warning to go", || !lab.json(&["status"])["warnings"].to_string().contains("full"));
}

#[test]
fn a_full_disk_at_the_start_is_not_taken_for_a_damaged_journal() {
    let lab = Lab::empty();
    let Some(disk) = SmallDisk::at(lab.agent.home()) else { return };
    start(&lab);
    lab.agent.kill();
    rusqlite::Connection::open(lab.agent.path("journal.db")).unwrap().execute_batch("PRAGMA wal_checkpoint").unwrap();
    disk.fill_but_for(0);
    let refused = fails_for_room(lab.agent.cli(&["serve"]));
    assert!(!refused.stderr.contains("damaged"), "{refused}");
    disk.make_room();
    lab.start_agent();
}
