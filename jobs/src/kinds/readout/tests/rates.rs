//! Rates with weights, families, several metrics, a baseline or labels.

use serde_json::json;

use super::*;
use crate::rows::Source;

const RECALL: &str = include_str!("../../../../tests/cases/weighted-recall.csv");

fn in_families(correct: [usize; 6]) -> String {
    let row = |family: usize, item: usize| format!("f{family},{}\n", u8::from(item < correct[family]));
    let rows: String = (0..6).flat_map(|family| (0..24).map(move |item| row(family, item))).collect();
    format!("family,correct\n{rows}")
}

#[test]
fn a_stratified_sample_is_weighted_back() {
    let home = Home::new();
    let (summary, result, _) = valid(home.score_csv("", RECALL));
    assert_near(&result["estimate"], 0.7202, 0.00005);
    assert_eq!(result["interval"], "jeffreys");
    assert!(summary.starts_with("41 of 45 correct: 72.0% weighted (95% interval "), "{summary}");
    assert_eq!(valid(home.score_csv("", &format!("{RECALL}z,0,0\n"))).1["low"], result["low"]);
    assert!(home.score_csv("interval = 'wilson'", RECALL).unwrap_err().contains("cannot use the rows' `weight`"));
}

#[test]
fn families_that_differ_widen_the_interval_unless_wilson_is_asked_for() {
    let home = Home::new();
    let rows = in_families([11, 13, 16, 18, 20, 23]);
    let (summary, result, _) = valid(home.score_csv("", &rows));
    assert_eq!((&result["interval"], &result["notes"]), (&json!("korn_graubard"), &json!([])), "{summary}");
    let (summary, narrow, _) = valid(home.score_csv("interval = 'wilson'", &rows));
    assert!(summary.ends_with("is too narrow if they differ"), "{summary}");
    assert!(result["low"].as_f64().unwrap() < narrow["low"].as_f64().unwrap() - 0.1);
}

#[test]
fn a_rare_outcome_in_a_few_families_is_said_to_have_no_sure_interval() {
    for correct in [[0; 6], [0, 0, 0, 0, 0, 15], [24, 24, 23, 24, 22, 24]] {
        let (summary, ..) = valid(Home::new().score_csv("", &in_families(correct)));
        assert!(summary.contains("no method can promise 95%"), "{summary}");
    }
}

#[test]
fn a_baseline_of_the_same_items_stands_beside_the_runs_own_rate() {
    let home = Home::new();
    let rows = |answer| format!("item,correct\n{}", (0..50).map(|n| format!("{n},{answer}\n")).collect::<String>());
    home.write("old.csv", &rows(0));
    let keys = "baseline = 'old.csv'\nkeep_if = ['difference_low > 0', 'correct.baseline == 0']";
    let (summary, result, headline) = valid(home.score_csv(keys, &rows(1)));
    assert_eq!(
        summary,
        "50 of 50 correct: 100.0% (95% interval 92.9 to 100.0), against the baseline's 0 of 50: 0.0%, \
         a difference of +100.0 points (+89.9 to +100.0); decision: keep"
    );
    assert_eq!([&result["estimate"], &result["baseline"], &result["difference"]], [1.0, 0.0, 1.0]);
    assert_eq!(headline.unwrap().baseline, Some(0.0));
}

#[test]
fn each_metric_has_its_own_rows_and_one_that_never_applies_has_no_figures() {
    let rows = "Cited,on topic,late\n1,-,-\n0,yes,-\n1,–,-\n1,no,-\n";
    let keys = "metrics = ['cited', 'on_topic', 'late']\nkeep_if = ['on_topic.rows == 2', 'late.estimate < 1']";
    let (summary, result, _) = valid(Home::new().score_csv(keys, rows));
    assert_eq!((&result["score"], &result["decision"]), (&json!(75.0), &json!("inconclusive")));
    let metrics = &result["metrics"];
    assert_eq!((&metrics["on_topic.estimate"], &metrics["late.rows"]), (&json!(0.5), &json!(0)));
    assert!(summary.contains("; late: no data"), "{summary}");
}

#[test]
fn labels_can_say_which_rows_are_correct() {
    let home = Home::new();
    let labels = ["\"Supported\"", "\"supported\"", "\"wrong\"", "null"];
    let file = home.write("judged.jsonl", &labels.map(|label| format!("{{\"label\": {label}}}\n")).concat());
    let marks = Marks::Labels(&["supported".to_owned()]);
    let scored = score_source(&spec("max_unscorable = 1"), home.path(), home.path(), Source::File(&file), marks);
    let (_, result, _) = valid(Ok(scored.unwrap()));
    assert_eq!([&result["correct"], &result["scored"], &result["unscorable"]], [2, 3, 1]);
}
