//! Judges in reports and audits: what they see, and what a spent budget does.

use serde_json::{Value, json};

use super::model::{KEY, Model};
use super::piper::{assert_ended, assert_says, files_holding, text};
use super::reports::{REPORT, lab};

const JUDGES: &str = r#"
[judges.doubter]
argv = ['./judge', 'clean']
redact = ['customer \d+']
[judges.poor]
argv = ['./judge', 'repeat']
reuse = false
max_calls = 3
[judges.mute]
argv = ['true']
"#;
const JUDGE: &str = r#"cat >> seen; printenv TELEGRAM_TOKEN >> seen; echo "{\"label\": \"$1\"}""#;
const AUDIT: &str = "kind = 'audit'\nsnapshot = ['firefly/work']\n\
                     [samples.some]\nsql = 'SELECT id, log FROM cases'\nsize = 5\njudge = 'model'";

#[test]
fn a_judge_that_disagrees_makes_a_count_weak_and_one_out_of_budget_leaves_the_audit_incomplete() {
    let (lab, phone) = lab(JUDGES);
    lab.bench.script("judge", JUDGE);
    lab.job("doubted", &format!("{REPORT}judge = 'doubter'\nsample = 2"));
    let family = &lab.run("doubted")["result"]["families"][0];
    assert_eq!((&family["repeats"], &family["weak"]), (&json!(6), &json!(true)));
    assert_says(&family["weak_reason"], "0 of 2");
    assert!(phone.hears("0 of 2").contains("model-labelled"));
    let seen: Vec<Value> = lab.bench.read("seen").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(seen.len(), 2);
    for row in seen {
        assert_eq!(row, json!({"id": row["id"], "family": "L1", "at": row["at"], "log": "timed out for [redacted]"}));
    }

    lab.bench.remove("seen");
    lab.job("short", &format!("{REPORT}judge = 'poor'\nsample = 5"));
    assert_eq!(lab.run("short")["state"], "succeeded");
    phone.hears("Audit incomplete: 3 of 5");
    assert_eq!(lab.bench.read("seen").lines().count(), 3);
}

#[test]
fn an_audit_is_void_unless_its_samples_were_judged_whole_within_one_budget() {
    let (lab, _phone) = lab(JUDGES);
    lab.bench.script("judge", JUDGE);
    let audit = |judge: &str, samples: &[&str]| {
        let sample =
            |name| format!("[samples.{name}]\nsql = 'SELECT id, log FROM cases'\nsize = 2\njudge = '{judge}'\n");
        let name = format!("{judge}-{}", samples.len());
        let samples: String = samples.iter().map(sample).collect();
        lab.job(&name, &format!("kind = 'audit'\nsnapshot = ['firefly/work']\n{samples}"));
        lab.run(&name)
    };
    let whole = audit("poor", &["a"]);
    assert_ended(&whole, "succeeded", "of 2 rows in the sample a, model-labelled: 2 repeat");
    assert_eq!(whole["result"]["samples"]["a"]["judged"]["counts"], json!({"repeat": 2}));
    assert_ended(&audit("poor", &["a", "b"]), "void", "1 of 2 rows of the sample b");
    assert_ended(&audit("mute", &["a"]), "void", "0 of 2 rows");
}

#[test]
fn an_endpoint_gets_the_prompt_and_blind_redacted_rows_and_a_wrong_key_stays_off_the_record() {
    let model = Model::answering();
    let (lab, phone) = lab(&model.judge(r"redact = ['customer \d+']"));
    lab.bench.write("key", format!("{KEY}\n"));
    lab.job("monday", &format!("{REPORT}judge = 'model'\nsample = 2"));
    let result = &lab.run("monday")["result"];
    assert_eq!(result["families"][0]["audit"]["repeats"], json!({"sampled": 2, "judged": 2, "agreed": 2}));
    phone.hears("2 of 2 sampled rows model-labelled by model (small)");
    assert_eq!(model.requests().len(), 2);
    for request in model.requests() {
        assert!(request["model"] == "small" && text(&request["messages"][0]["content"]).starts_with("Is it a repeat?"));
        let row: Value = text(&request["messages"][1]["content"]).parse().unwrap();
        assert_eq!(row, json!({"id": row["id"], "family": "L1", "at": row["at"], "log": "timed out for [redacted]"}));
    }

    let wrong = "Hn47VbTc93Dk61Sy";
    let key_file = lab.bench.write("key", wrong);
    let audit = &lab.json(&["run", "monday", "--fresh"])["result"]["audit"];
    assert_eq!([&audit["calls"], &audit["judged"]], [1, 0]);
    assert!(!phone.hears("refused the key").contains(wrong) && !lab.bench.log().contains(wrong));
    assert_eq!(files_holding(lab.bench.home(), wrong), [key_file]);
}

#[test]
fn no_call_starts_that_could_pass_the_budget_of_money_and_each_run_has_its_own() {
    let model = Model::answering();
    // A call costs $0.10 and could cost $0.20, so a fourth could end at $0.50.
    let prices = "max_usd = 0.45\nmax_tokens = 200\nusd_per_million_input = 0\nusd_per_million_output = 1000";
    let (lab, phone) = lab(&model.judge(prices));
    lab.bench.write("key", KEY);
    lab.job("monday", &format!("{REPORT}judge = 'model'\nsample = 5"));
    let report = lab.run("monday");
    assert_ended(&report, "succeeded", "audit incomplete");
    assert_eq!((&report["result"]["audit"]["cost_usd"], model.requests().len()), (&json!(0.3), 3));
    let message = phone.hears("Audit incomplete: 3 of 5");
    assert!(message.contains("max_usd = 0.45") && message.contains("for $0.3000"), "{message}");

    lab.job("sampled", AUDIT);
    assert_ended(&lab.run("sampled"), "void", "3 of 5 rows of the sample some were judged: the budget of money");
    assert_eq!(model.requests().len(), 6);
}

#[test]
fn the_budget_of_time_ends_a_call_that_is_never_answered_and_the_report_still_goes_out() {
    let model = Model::silent();
    let (lab, phone) = lab(&model.judge("max_time = '300ms'"));
    lab.bench.write("key", KEY);
    lab.job("monday", &format!("{REPORT}judge = 'model'\nsample = 5"));
    let result = &lab.run("monday")["result"];
    assert_eq!([&result["audit"]["calls"], &result["families"][0]["repeats"]], [1, 6]);
    phone.hears("Audit incomplete: 0 of 5 rows judged. Cause: the budget of time ran out (max_time = 300ms)");

    lab.job("sampled", AUDIT);
    assert_ended(&lab.run("sampled"), "void", "0 of 5 rows of the sample some were judged: the budget of time");
}
