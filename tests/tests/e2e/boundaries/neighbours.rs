//! A job whose SQL takes too much fails alone.

use lantern_tests::{Lab, PATIENCE, processes, wait_up_to};
use serde_json::{Value, json};

use super::run_at_length;
use crate::faults::assert_ended;

const MIB: u64 = 1 << 20;
const ENDLESS: &str = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";

fn lab_with_stores() -> Lab {
    let lab = Lab::with_agent("[stores.cards]\npath = 'cards.db'\n[stores.events]\npath = 'events.jsonl'");
    rusqlite::Connection::open(lab.agent.path("cards.db")).unwrap().execute_batch("CREATE TABLE t (x)").unwrap();
    lab.agent.write("events.jsonl", "{}\n");
    lab
}

fn audit(lab: &Lab, job: &str, store: &str, query: &str) {
    lab.job(job, &format!("kind = 'audit'\nsnapshot = ['firefly/{store}']\nqueries.q = '''{query} '''"));
}

/// Holds so many values of 16 MB, all the while that it counts the rows.
fn holding(values: usize, rows: &str) -> String {
    let values = vec!["randomblob(16000000)"; values].join(", ");
    format!("{ENDLESS} SELECT length(max({values}, (SELECT count(*) FROM ({rows})))) AS n")
}

/// Sorts so many rows of 100 kB. Without a `LIMIT`, SQLite would leave out the sort of a subquery.
fn sorting(rows: u32) -> String {
    format!("{ENDLESS} SELECT zeroblob(100000) || i AS big FROM (SELECT i FROM n LIMIT {rows}) ORDER BY -i LIMIT -1")
}

/// The size of the coordinator's files that have no name.
fn spilled_bytes(lab: &Lab) -> u64 {
    use std::os::unix::fs::MetadataExt;
    let open = std::fs::read_dir(format!("/proc/{}/fd", lab.bench.pid())).unwrap().flatten();
    let files = open.filter_map(|descriptor| std::fs::metadata(descriptor.path()).ok());
    files.filter(|file| file.is_file() && file.nlink() == 0).map(|file| file.len()).sum()
}

fn wait_until(what: &str, condition: impl Fn() -> bool) {
    wait_up_to(10 * PATIENCE, what, || condition().then_some(()));
}

#[track_caller]
fn assert_answers(run: &Value, n: u64) {
    assert_eq!(run["result"]["queries"]["q"], json!([{ "n": n }]), "{run:#}");
}

/// The holder has kept all that it took for the whole time, and the ledger has recorded everything.
fn release(lab: &Lab, holder: &str) {
    assert_eq!(lab.json(&["show", holder])["state"], "running");
    lab.cli(&["cancel", holder]).ok();
    lab.wait_state(holder, "cancelled");
    lab.cli(&["verify"]).ok();
}

#[test]
fn one_audits_memory_takes_nothing_from_another() {
    let lab = lab_with_stores();
    audit(&lab, "holder", "cards", &holding(28, "SELECT i FROM n"));
    audit(&lab, "modest", "events", &holding(10, "SELECT 1"));
    audit(&lab, "greedy", "cards", &holding(40, "SELECT 1"));
    let holder = lab.detach("holder");
    wait_until("the holder's memory", || processes::peak_memory_bytes(lab.bench.pid()).unwrap() > 430 * MIB);

    assert_answers(&run_at_length(&lab, "modest"), 16_000_000);
    assert_ended(&run_at_length(&lab, "greedy"), "failed", "it needs over 512 MiB of memory");
    assert_answers(&run_at_length(&lab, "modest"), 16_000_000);
    release(&lab, &holder);
}

#[test]
fn one_audits_temporary_files_take_nothing_from_another() {
    let lab = lab_with_stores();
    let after_sorting = |rows, then: &str| format!("SELECT count(big) AS n FROM ({}) {then}", sorting(rows));
    let for_ever = format!("WHERE ({ENDLESS} SELECT count(*) FROM n WHERE i > length(big))");
    audit(&lab, "holder", "cards", &after_sorting(3000, &for_ever));
    audit(&lab, "modest", "events", &after_sorting(3000, ""));
    // It would fit in what the two of them may take together.
    audit(&lab, "greedy", "events", &after_sorting(6000, ""));
    let holder = lab.detach("holder");
    wait_until("the holder's files", || spilled_bytes(&lab) > 250 * MIB);

    assert_ended(&run_at_length(&lab, "greedy"), "failed", "it needs over 512 MiB of temporary files");
    assert_answers(&run_at_length(&lab, "modest"), 3000);
    release(&lab, &holder);
    wait_until("the files to go", || spilled_bytes(&lab) < MIB);
}
