//! Several raters, their disputes, the operator's review, and answers that are paid for once.

use lantern_tests::{Lab, wait_for};
use serde_json::{Value, json};

use super::phone::Phone;
use super::piper::{assert_ended, assert_near, assert_says, execute, files_holding, take_agent_offline, text};
use super::reports::REPORT;

const JUDGES: &str = r#"
max_runs = 1
[judges.first]
argv = ['./judge', 'first', 'good']
labels = ['supported', 'unsupported']
[judges.second]
argv = ['./judge', 'second', 'good|doubtful']
labels = ['supported', 'unsupported']
[judges.third]
argv = ['./judge', 'third', 'good']
"#;
/// Supports a row that matches its pattern.
const JUDGE: &str = r#"row=$(cat); echo "$row" >> "seen-$1"
until [ ! -e hold ]; do sleep 0.05; done
if echo "$row" | grep -Eq "$2"; then label=supported; else label=unsupported; fi
echo "{\"label\": \"$label\", \"reason\": \"zebra thinks $1\"}""#;
const AUDIT: &str = "kind = 'audit'\nsnapshot = ['firefly/memory']\nalert = ['operator']\nrun = ['sh', '-c', 'echo >> ran']\n\
                     [samples.some]\nsql = 'SELECT * FROM notes'\nsize = 10\njudge = ['first', 'second']\n";

/// Of ten notes, the raters both support five and differ on two.
fn lab() -> (Lab, Phone) {
    let lab = Lab::new();
    lab.bench.configure(JUDGES);
    let phone = Phone::of(&lab);
    lab.bench.script("judge", JUDGE);
    lab.agent.write("agent.toml", "[stores.memory]\npath = 'memory.db'\nwritable = ['notes.retired']");
    let notes = "CREATE TABLE notes (id INTEGER PRIMARY KEY, body, verdict, retired);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10)
        INSERT INTO notes SELECT i, CASE WHEN i <= 5 THEN 'good' WHEN i <= 7 THEN 'doubtful <b>' ELSE 'bad' END, 'pass', 0 FROM n";
    execute(&lab.agent, "memory.db", notes);
    lab.start();
    (lab, phone)
}

fn seen(lab: &Lab, judge: &str) -> Vec<Value> {
    lab.bench.read(&format!("seen-{judge}")).lines().map(|line| line.parse().unwrap()).collect()
}

fn judged_file(run: &Value, name: &str) -> Vec<Value> {
    let file = run["files"].as_array().unwrap().iter().find(|file| file["name"] == name).unwrap();
    std::fs::read_to_string(text(&file["path"])).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

fn until_review(lab: &Lab, job: &str) -> String {
    let id = lab.detach(job);
    let run =
        lab.wait_run(&id, "the review", |run| text(&run["reason"]).contains("review") || !run["finished_at"].is_null());
    assert_eq!(run["state"], "waiting", "{run}");
    id
}

#[test]
fn raters_are_blind_an_adjudicator_gets_only_disputes_and_a_rerun_pays_only_for_what_is_new() {
    let (lab, _phone) = lab();
    lab.job("rated", &format!("{AUDIT}adjudicator = 'third'"));
    let run = lab.run("rated");
    assert_ended(&run, "succeeded", "model-labelled: 5 supported, 5 unsupported; the raters agreed on 8 of 10");
    let judged = &run["result"]["samples"]["some"]["judged"];
    assert_eq!([&judged["calls"], &judged["reused"], &judged["agreement"]["agreed"]], [22, 0, 8]);
    assert_near(&judged["agreement"]["kappa"], 0.6, 1e-9);
    let adjudicated = seen(&lab, "third");
    assert_eq!(adjudicated.len(), 2);
    assert_eq!(adjudicated[0], json!({"id": adjudicated[0]["id"], "body": "doubtful <b>", "retired": 0}));
    let row = judged_file(&run, "judged.some.jsonl").into_iter().find(|row| row["id"] == 6).unwrap();
    assert_eq!([&row["verdict"], &row["label"], &row["decided_by"]], ["pass", "unsupported", "third"]);
    assert_eq!([&row["labels"]["second"], &row["reasons"]["first"]], ["supported", "zebra thinks first"]);
    lab.cli(&["logs", text(&run["id"])]).says("the judge second has labelled 10 of 10 rows: 0 reused, 10 calls");

    execute(&lab.agent, "memory.db", "UPDATE notes SET body = 'very good' WHERE id = 1");
    let again = lab.run("rated");
    let judged = &again["result"]["samples"]["some"]["judged"];
    assert_eq!([&judged["calls"], &judged["reused"]], [2, 20]);
    let afresh = lab.json(&["run", "rated", "--fresh"]);
    assert_eq!(afresh["result"]["samples"]["some"]["judged"]["calls"], 22);

    for run in [&run, &again, &afresh] {
        lab.cli(&["purge", text(&run["id"])]).ok();
    }
    assert_eq!(files_holding(lab.bench.home(), "zebra thinks"), [lab.bench.path("judge")]);
}

#[test]
fn a_run_shows_how_far_its_judge_has_come() {
    let (lab, _phone) = lab();
    lab.bench.write("hold", "");
    lab.job("rated", AUDIT);
    let id = lab.detach("rated");
    lab.wait_run(&id, "progress", |run| text(&run["reason"]).contains("the judge first has labelled 0 of 10 rows"));
    lab.bench.remove("hold");
    assert_ended(&lab.wait_ended(&id), "succeeded", "which leaves 2 unscorable");
}

#[test]
fn a_review_holds_no_room_outlasts_a_restart_alerts_once_and_repeats_no_work() {
    let (lab, phone) = lab();
    lab.job("rated", &format!("{AUDIT}adjudicator = 'operator'"));
    lab.job("other", "kind = 'command'\nargv = ['true']");
    let id = until_review(&lab, "rated");
    assert_eq!(lab.run("other")["state"], "succeeded");
    phone.hears("rated needs your review");
    let waiting = lab.json(&["review"]);
    let values = json!({"id": waiting[0]["values"]["id"], "body": "doubtful <b>", "retired": 0});
    assert_eq!((&waiting[0]["run"], &waiting[0]["values"]), (&json!(id), &values));
    assert_eq!(waiting[0]["choices"], json!(["supported", "unsupported"]));
    lab.cli(&["review"]).ok().says("doubtful <b>").says(&format!("lantern review {id} 1 LABEL"));
    lab.cli(&["review", &id, "1", "splendid"]).exits(2).says("supported, unsupported, unscorable");
    lab.cli(&["review", &id, "3", "supported"]).says("no disputed row 3");
    lab.cli(&["review", &id, "1", "unsupported"]).ok().says("1 disputed row");
    lab.cli(&["review", &id, "1", "supported"]).says("already labelled");
    lab.cli(&["review", &id, "1", "Supported", "--replace"]).ok();

    take_agent_offline(&lab);
    lab.bench.kill();
    lab.start_bench();
    assert_eq!(lab.json(&["review"]), json!([waiting[1]]));
    lab.cli(&["review", &id, "2", "supported"]).ok();
    let run = lab.wait_ended(&id);
    assert_ended(&run, "succeeded", "but for 2 that the operator decided: 7 supported, 3 unsupported");
    assert_eq!((&run["attempt"], lab.bench.read("ran").len(), seen(&lab, "second").len()), (&json!(1), 1, 10));
    assert_eq!(judged_file(&run, "samples.some.jsonl").len(), 10);
    let row = judged_file(&run, "judged.some.jsonl").into_iter().find(|row| row["id"] == 6).unwrap();
    assert_eq!((&row["decided_by"], row["labels"].as_object().unwrap().len()), (&json!("operator"), 2));
    assert_says(&row["reviewed_by"], "local");
    assert_eq!(phone.titles(&lab).iter().filter(|title| title.contains("review")).count(), 1);
    lab.cli(&["review", &id, "2", "unsupported", "--replace"]).says("does not wait for a review");
    lab.cli(&["verify"]).ok();
}

#[test]
fn a_later_due_time_does_not_supersede_a_review_and_a_cancelled_one_can_be_purged() {
    let (lab, _phone) = lab();
    lab.job("rated", &format!("every = '1s'\n{AUDIT}adjudicator = 'operator'"));
    wait_for("two reviews", || lab.json(&["review"]).as_array().unwrap().len() >= 4);
    lab.cli(&["pause", "rated"]).ok();
    let id = text(&lab.json(&["review"])[0]["run"]).to_owned();
    lab.cli(&["cancel", &id]).ok();
    assert_eq!(lab.json(&["review", &id]), json!([]));
    lab.cli(&["purge", &id]).ok();
    assert!(!lab.bench.has(&format!("runs/{id}.1")));
}

#[test]
fn a_report_goes_out_after_its_review_and_says_whose_labels_it_has() {
    let judges = "[judges.yes]\nargv = ['echo', 'repeat']\n[judges.no]\nargv = ['echo', 'clean']";
    let (lab, phone) = super::reports::lab(judges);
    lab.job("monday", &format!("{REPORT}judge = ['yes', 'no']\nadjudicator = 'operator'\nsample = 2"));
    lab.cli(&["run", "monday", "--dry-run"]).ok().says("which leaves 2 unscorable");
    let id = until_review(&lab, "monday");
    phone.hears("monday needs your review");
    for row in ["1", "2"] {
        lab.cli(&["review", &id, row, "repeat"]).ok();
    }
    let run = lab.wait_ended(&id);
    assert_eq!(run["result"]["audit"]["agreement"], json!({"rows": 2, "agreed": 0, "kappa": 0.0}));
    assert_eq!(run["result"]["families"][0]["audit"]["repeats"], json!({"sampled": 2, "judged": 2, "agreed": 2}));
    assert_eq!(judged_file(&run, "judged.jsonl")[0]["result"], "repeat");
    phone.hears("The models and the operator: agreed on 2 of 2 repeats");
    lab.cli(&["show", &id]).says("Operator's label").says("the operator decided 2 disputes");
}
