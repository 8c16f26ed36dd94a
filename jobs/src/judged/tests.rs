//! Panels of judges whose labels are written out in advance.

use serde_json::{Value, json};

use super::*;
use crate::review::{Given, Labels};
use crate::sql::Row;

/// Each judge has a letter for each row: its label, or `-` for none. Gives also what each was asked about.
fn rate(judges: &[(&str, &str)], adjudicator: Option<&str>) -> (Sheet, Vec<(String, Vec<Row>)>) {
    let raters: Vec<String> =
        judges.iter().map(|(name, _)| name.to_string()).filter(|name| Some(name.as_str()) != adjudicator).collect();
    let row = |id| serde_json::from_value(json!({"id": id, "arm": "treated", "label": "own"})).unwrap();
    let mut asked = Vec::new();
    let mut ask = |judge: &str, rows: &[Row]| {
        asked.push((judge.to_owned(), rows.to_vec()));
        let letters = judges.iter().find(|(name, _)| *name == judge).unwrap().1;
        let answer = |row: &Row| {
            let letter = letters.chars().nth(row["id"].as_u64().unwrap() as usize).unwrap();
            (letter != '-').then(|| Answer { label: letter.into(), reason: Some(format!("says {judge}")) })
        };
        let answers: Vec<_> = rows.iter().map(answer).collect();
        let incomplete = answers.contains(&None).then(|| "out of budget".to_owned());
        Ok(Rating { answers, incomplete, ..Rating::default() })
    };
    let rows = (0..judges[0].1.len()).map(row).collect();
    let sheet = Sheet::rate(rows, Panel { raters: &raters, adjudicator }, Conclusions::default(), &mut ask).unwrap();
    (sheet, asked)
}

fn saved(sheet: &Sheet) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("judged.jsonl");
    sheet.save(&path).unwrap();
    std::fs::read_to_string(path).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

fn kappa(judges: &[(&str, &str)]) -> Option<f64> {
    rate(judges, None).0.summary().rated.unwrap().agreement.unwrap().kappa
}

#[test]
fn an_adjudicator_is_asked_only_about_disputes_and_sees_no_more_than_a_rater() {
    let (sheet, asked) = rate(&[("first", "yyn"), ("second", "ynN"), ("third", "nnn")], Some("third"));
    assert_eq!(json!(asked[2]), json!(["third", [{"id": 1}]]));
    assert_eq!(json!(asked[1]), json!(["second", [{"id": 0}, {"id": 1}, {"id": 2}]]));
    assert_eq!(Vec::from_iter(sheet.decisions().flatten()), [("y", "agreement"), ("n", "third"), ("n", "agreement")]);
    let expected = json!({
        "id": 1, "arm": "treated", "label:2": "own", "label": "n", "decided_by": "third", "reviewed_by": null,
        "labels": {"first": "y", "second": "n", "third": "n"},
        "reasons": {"first": "says first", "second": "says second", "third": "says third"},
    });
    assert_eq!(saved(&sheet)[1], expected);
}

#[test]
fn a_dispute_that_nobody_settles_is_unscorable_and_a_row_that_one_rater_missed_is_unread() {
    let mut summary = rate(&[("first", "yyy"), ("second", "yn-")], None).0.summary();
    assert_eq!((summary.judged, summary.incomplete.as_deref()), (2, Some("second: out of budget")));
    assert_eq!(summary.labels, [Some("y".into()), None, None]);
    let words = "of 2 rows, model-labelled: 1 y; the raters agreed on 1 of 2 (kappa 0.00), which leaves 1 unscorable";
    assert_eq!(summary.count(""), words);
    assert_eq!(rate(&[("first", "y"), ("second", "n"), ("third", "-")], Some("third")).0.summary().judged, 0);
}

#[test]
fn the_operators_label_is_recorded_as_a_persons_and_outlasts_being_stored() {
    let (mut sheet, _) = rate(&[("first", "yy"), ("second", "yn")], Some(OPERATOR));
    let mut disputes = Vec::new();
    sheet.queue(None, &mut disputes);
    assert_eq!(json!([&disputes[0].values, &disputes[0].choices, disputes.len()]), json!([{"id": 1}, ["n", "y"], 1]));
    let mut sheet: Sheet = serde_json::from_value(json!(sheet)).unwrap();
    sheet.settle(&Labels::from([(disputes[0].row, Given { label: "n".into(), by: "laptop".into() })]));
    let line = &saved(&sheet)[1];
    assert_eq!([&line["label"], &line["decided_by"], &line["reviewed_by"]], ["n", "operator", "laptop"]);
    assert!(sheet.summary().count("").contains("model-labelled but for 1 that the operator decided"));
}

#[test]
fn kappa_is_cohens_for_two_raters_and_fleisss_for_more() {
    // Observed 0.7, and 0.5 by chance.
    let first = "y".repeat(25) + &"n".repeat(25);
    let second = ["y".repeat(20), "n".repeat(5), "y".repeat(10), "n".repeat(15)].concat();
    assert!((kappa(&[("a", &first), ("b", &second)]).unwrap() - 0.4).abs() < 1e-12);
    // Observed 2/3, and 1/2 by chance.
    assert!((kappa(&[("a", "ynyn"), ("b", "ynyn"), ("c", "ynny")]).unwrap() - 1.0 / 3.0).abs() < 1e-12);
    assert_eq!(kappa(&[("a", "yn"), ("b", "ny")]), Some(-1.0));
    assert_eq!([kappa(&[("a", "yy"), ("b", "yy")]), kappa(&[("a", ""), ("b", "")])], [None, None]);
}

#[test]
fn a_panel_that_cannot_work_names_its_key() {
    for (raters, adjudicator, key) in [
        (&["a", "a"][..], None, "judge"),
        (&["operator"], None, "judge"),
        (&["a"], Some("operator"), "adjudicator"),
        (&["a", "b"], Some("b"), "adjudicator"),
    ] {
        let raters: Vec<String> = raters.iter().map(ToString::to_string).collect();
        assert_eq!(Panel { raters: &raters, adjudicator }.validate("").unwrap_err().key, key, "{raters:?}");
    }
}

#[test]
fn a_readout_whose_labels_could_not_be_scored_names_its_key() {
    let judged = "judge = 'a'\ncorrect = 'good'";
    for (keys, key) in [
        ("judge = 'a'".to_owned(), "judge"),
        ("correct = 'good'".to_owned(), "correct"),
        ("sample = 5".to_owned(), "sample"),
        ("judge = 'a'\ncorrect = 'Unscorable'".to_owned(), "correct"),
        (format!("{judged}\nsample = 0"), "sample"),
        (format!("{judged}\nsample = 5\nstatistic = 'did'"), "sample"),
        (format!("{judged}\nstatistic = 'external'"), "judge"),
        (format!("{judged}\nmetrics = ['a', 'b']"), "metrics"),
        (format!("{judged}\nadjudicator = 'b'"), "adjudicator"),
    ] {
        let spec: crate::kinds::readout::Spec = toml::from_str(&format!("run = './ask'\n{keys}")).unwrap();
        assert_eq!(spec.validate().unwrap_err().key, key, "{keys}");
    }
}
