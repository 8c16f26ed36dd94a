//! Several raters, their disputes, the operator's review, and answers that are paid for once.

use lantern_tests::{Lab, wait_for};
use serde_json::{Value, json};

use super::phone::Phone;
use super::piper::{
    assert_ended, assert_near, assert_says, ended_run, execute, files_holding, take_agent_offline, text,
};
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
fn a_write_back_takes_the_judged_rows_once_they_are_reviewed_and_the_history_has_each_label() {
    let (lab, _phone) = lab();
    lab.job("rated", &format!("{AUDIT}adjudicator = 'operator'"));
    let retire = r#"kind = 'writeback'
        agent = 'firefly'
        store = 'memory'
        after = { job = 'rated' }
        input = { job = 'rated', file = 'judged.some.jsonl' }
        sql = """UPDATE notes SET retired = 1 FROM input
            WHERE input.id = notes.id AND label = 'unsupported' AND labels ->> 'second' = 'supported'""""#;
    lab.job("retire", retire);
    let id = until_review(&lab, "rated");
    assert_ended(&lab.run("retire"), "failed", "no run that counts yet");
    lab.cli(&["review", &id, "1", "unsupported"]).ok();
    lab.cli(&["review", &id, "2", "supported"]).ok();
    assert_ended(&super::piper::ended_run(&lab, "retire", 1), "succeeded", "changed 1 row");
    let history = lab.json(&["history", "rated"]);
    assert_eq!([&history[0]["kind"], &history[0]["detail"], &history[1]["detail"]], ["review", "row 2", "row 1"]);
}

#[test]
fn bad_lines_are_still_in_the_reason_after_a_review() {
    let (lab, _phone) = lab();
    lab.agent.write("agent.toml", "[stores.memory]\npath = 'notes.jsonl'");
    lab.agent.write("notes.jsonl", "{\"body\": \"doubtful\"}\ncut\n");
    lab.job("rated", &format!("{}adjudicator = 'operator'", AUDIT.replace("FROM notes", "FROM log")));
    let id = until_review(&lab, "rated");
    lab.cli(&["review", &id, "1", "supported"]).ok();
    assert_ended(&lab.wait_ended(&id), "succeeded", "1 bad line left out, at line 2 of notes.jsonl");
}

#[test]
fn an_audits_only_judge_sees_the_stores_own_conclusions_but_no_arm_or_earlier_rating() {
    let (lab, _phone) = lab();
    let job = "kind = 'audit'\nsnapshot = ['firefly/memory']\n\
        [samples.own]\nsize = 1\njudge = 'first'\n\
        sql = \"SELECT body, verdict, 'fact' AS label, 1 AS result, 'a' AS arm FROM notes WHERE id = 1\"\n\
        [samples.rated]\nsize = 1\njudge = 'second'\n\
        sql = \"SELECT body, 'supported' AS label, 'first' AS decided_by FROM notes WHERE id = 1\"";
    lab.job("checked", job);
    assert_ended(&lab.run("checked"), "succeeded", "1 supported");
    assert_eq!(seen(&lab, "first"), [json!({"body": "good", "verdict": "pass", "label": "fact"})]);
    assert_eq!(seen(&lab, "second"), [json!({"body": "good"})]);
}

#[test]
fn a_review_whose_rows_are_not_here_is_warned_of() {
    let (lab, _phone) = lab();
    lab.job("rated", &format!("{AUDIT}adjudicator = 'operator'"));
    let id = until_review(&lab, "rated");
    lab.bench.remove(&format!("runs/{id}.1/disputes.json"));
    assert_eq!(lab.json(&["review"]), json!([]));
    lab.cli(&["status"]).says(&format!("the run {id} waits for a review, but its rows are gone"));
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
    lab.cli(&["purge", &id]).ok();
    let outline = lab.cli(&["show", &id]).says("audit agreement").text();
    assert!(!outline.contains("model="), "{outline}");
}

#[test]
fn a_write_back_retires_what_the_judges_failed() {
    let (lab, _phone) = lab();
    lab.job("rated", &format!("{AUDIT}adjudicator = 'operator'"));
    let retire = "kind = 'writeback'\nagent = 'firefly'\nstore = 'memory'\nafter = { job = 'rated' }\n\
                  input = { job = 'rated', file = 'judged.some.jsonl' }\n\
                  sql = [\"UPDATE notes SET retired = 1 FROM input WHERE input.id = notes.id \
                  AND input.label = 'unsupported' AND input.labels ->> 'second' = 'unsupported'\"]";
    lab.job("retire", retire);
    let id = until_review(&lab, "rated");
    assert_eq!(lab.runs("retire"), [Value::Null; 0]);
    for row in ["1", "2"] {
        lab.cli(&["review", &id, row, "unsupported"]).ok();
    }
    let run = ended_run(&lab, "retire", 0);
    assert_eq!((&run["state"], &run["result"]["changed"]), (&json!("succeeded"), &json!(3)), "{run}");
}

const READOUT: &str = "kind = 'readout'\njudge = ['first', 'second']\ncorrect = ['supported']\n";
const FROM_SQL: &str = "snapshot = ['firefly/memory']\nsql = 'SELECT * FROM notes'\n";

fn freeze(lab: &Lab, name: &str, job: &str) {
    lab.job(name, job);
    lab.cli(&["freeze", name]).ok();
}

#[test]
fn labels_become_a_score_under_a_freeze_that_holds_the_judges() {
    let (lab, _phone) = lab();
    freeze(&lab, "settled", &format!("{READOUT}{FROM_SQL}adjudicator = 'third'\nexpect_rows = 10"));
    let run = lab.run("settled");
    assert_ended(&run, "succeeded", "model-labelled: 5 supported, 5 unsupported");
    assert_eq!((&run["result"]["estimate"], &run["result"]["judged"]["agreement"]["agreed"]), (&json!(0.5), &json!(8)));
    assert_eq!(judged_file(&run, "judged.jsonl").len(), 10);

    freeze(&lab, "strict", &format!("{READOUT}{FROM_SQL}"));
    assert_ended(&lab.run("strict"), "void", "which leaves 2 unscorable");
    let baseline = "baseline = { job = 'settled', file = 'judged.jsonl' }";
    freeze(&lab, "lenient", &format!("{READOUT}{FROM_SQL}max_unscorable = 2\n{baseline}"));
    let result = &lab.run("lenient")["result"];
    assert_eq!([&result["estimate"], &result["baseline"]], [0.625, 0.5]);
    freeze(&lab, "drawn", &format!("{READOUT}{FROM_SQL}adjudicator = 'third'\nsample = 4\nmin_rows = 10"));
    let drawn = lab.run("drawn");
    assert_ended(&drawn, "succeeded", "of 4 rows drawn from 10");
    assert_eq!([&drawn["result"]["rows"], &drawn["result"]["population"]], [4, 10]);

    let settings = lab.bench.read("lantern.toml");
    lab.bench.write("lantern.toml", settings.replace("[judges.third]", "[judges.third]\nmax_calls = 1"));
    let short = lab.json(&["run", "settled", "--fresh", "--detach"]);
    assert_ended(&lab.wait_ended(text(&short["id"])), "void", "9 of 10 rows were judged: third: the budget of calls");
    lab.bench.write("lantern.toml", settings.replace("good|doubtful", "good"));
    assert_ended(&lab.run("settled"), "void", "the judge second was changed");
    lab.bench.write("lantern.toml", &settings);
    lab.bench.script("judge", "echo supported");
    assert_ended(&lab.run("settled"), "void", "the judge first was changed");
    lab.cli(&["purge", text(&run["id"])]).ok();
    assert_eq!(lab.json(&["show", text(&run["id"])])["result"]["judged"]["counts"]["supported"], 5);
}

#[test]
fn a_judge_that_cannot_work_is_found_before_a_sealed_question_is_spent() {
    let (lab, _phone) = lab();
    let sealed = "run = ['sh', '-c', 'echo >> ran']";
    freeze(&lab, "sealed", &format!("{}{sealed}", READOUT.replace("'second'", "'third'")));
    lab.bench.write("jobs/typo.toml", format!("{}{sealed}", READOUT.replace("'supported'", "'suported'")));
    lab.cli(&["check"]).says("\"suported\" is not among the `labels`");
    lab.bench.remove("judge");
    lab.cli(&["freeze", "sealed"]).ok();
    assert_ended(&lab.run("sealed"), "failed", "the judge first");
    assert!(!lab.bench.has("ran"));
}

#[test]
fn a_readout_is_scored_after_its_review_without_its_program_unless_its_rules_changed_meanwhile() {
    let (lab, _phone) = lab();
    lab.bench.script(
        "ask",
        "echo >> ran; printf 'item,answer\\n1,good\\n2,doubtful\\n3,doubtful\\n4,bad\\n' > $LANTERN_OUT/rows.csv",
    );
    freeze(&lab, "sealed", &format!("{READOUT}run = ['./ask']\nadjudicator = 'operator'\nmax_unscorable = 1"));
    let review = |id: &str| {
        lab.cli(&["review", id, "1", "supported"]).ok();
        lab.cli(&["review", id, "2", "unscorable"]).ok();
        lab.wait_ended(id)
    };
    let id = until_review(&lab, "sealed");
    assert_eq!(lab.json(&["scores"]), json!([]));
    lab.bench.kill();
    lab.start_bench();
    let run = review(&id);
    assert_eq!([&run["result"]["correct"], &run["result"]["scored"], &run["result"]["unscorable"]], [2, 3, 1], "{run}");
    assert_eq!((lab.bench.read("ran").len(), seen(&lab, "first").len()), (1, 4));
    assert_eq!(lab.json(&["scores"])[0]["headline"]["run"], json!(id));

    let id = until_review(&lab, "sealed");
    freeze(&lab, "sealed", &format!("{}run = ['./ask']", READOUT.replace("'supported'", "'unsupported'")));
    assert_ended(&review(&id), "void", "its rules changed");
}

#[test]
fn an_experiment_draws_whole_items_hides_the_arm_and_has_put_its_flag_back_before_its_review() {
    let (lab, _phone) = lab();
    lab.agent.write("card.json", r#"{"mode": "shadow"}"#);
    lab.agent.configure("[flags.card]\nfile = 'card.json'\nkey = 'mode'\nvalues = ['on', 'never', 'shadow']");
    wait_for("the flag", || lab.cli(&["flag", "list", "firefly"]).text().contains("card"));
    let ask = r#"echo >> ran; { echo item,answer,card,isTreated; for i in $(seq 12); do
        if [ $LANTERN_ARM = treated ]; then echo $i,good,on,1; else echo $i,doubtful,never,0; fi; done; } > $LANTERN_OUT/rows.csv"#;
    lab.bench.script("ask", ask);
    let keys = "flag = 'firefly/card'\narms = { control = 'never', treated = 'on' }\nrun = ['./ask']\nexpect_rows = 12\n\
                adjudicator = 'operator'\nsample = 8\nkeep_if = ['low > 0']\nact = true";
    freeze(&lab, "card", &format!("{}{keys}", READOUT.replace("readout", "experiment")));
    let id = until_review(&lab, "card");
    assert!(lab.agent.read("card.json").contains("shadow"));
    assert!(seen(&lab, "first").iter().all(|row| row.as_object().unwrap().keys().eq(["item", "answer"])));
    for row in 1..=8 {
        lab.cli(&["review", &id, &row.to_string(), "unsupported"]).ok();
    }
    let run = lab.wait_ended(&id);
    assert_ended(&run, "succeeded", "decision: keep");
    assert_eq!((&run["result"]["estimate"], &run["result"]["items"]), (&json!(1.0), &json!(8)));
    assert_eq!((lab.bench.read("ran").len(), run["result"]["arms"].as_array().unwrap().len()), (2, 2));
    assert!(lab.agent.read("card.json").contains("\"on\""));
}
