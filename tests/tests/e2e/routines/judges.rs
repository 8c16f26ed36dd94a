//! Judges in reports and audits: what they see, and what a spent budget does.

use serde_json::{Value, json};

use super::piper::{assert_ended, assert_says};
use super::reports::{REPORT, lab};

const JUDGES: &str = r#"
[judges.doubter]
argv = ['./judge', 'clean']
redact = ['customer \d+']
[judges.poor]
argv = ['./judge', 'repeat']
max_calls = 3
[judges.mute]
argv = ['true']
"#;
const JUDGE: &str = r#"cat >> seen; printenv TELEGRAM_TOKEN >> seen; echo "{\"label\": \"$1\"}""#;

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
