//! Which rows are void, which fail the run, and which rule speaks first.

use super::*;

/// The reason, and whether a longer period may help.
fn void(home: &Home, scored: Result<Scored, String>) -> (String, bool) {
    let Ok(Scored::Void { reason, result, too_few_rows }) = scored else { panic!("not void: {scored:?}") };
    let result = serde_json::json!(result);
    assert!(["score", "estimate", "decision"].iter().all(|key| result.get(key) == Some(&Value::Null)));
    (home.local(reason), too_few_rows)
}

fn first_rows(count: usize) -> String {
    DELAYED.lines().take(1 + count).map(|line| format!("{line}\n")).collect()
}

#[test]
fn a_run_that_stopped_part_way_is_void_even_in_the_middle_of_a_row() {
    let home = Home::new();
    let keys = format!("{DID}expect_rows = 288\nmin_rows = 5");
    for rest in ["", "T6,trea"] {
        let scored = home.score_csv(&keys, &(first_rows(128) + rest));
        assert_eq!(void(&home, scored), ("128 rows, and expect_rows is 288".to_owned(), false));
    }
    assert!(home.score_csv(&keys, &(first_rows(128) + "T6,trea\n")).unwrap_err().contains("line 130"));
}

#[test]
fn a_bad_row_fails_the_run_however_far_off_its_line_end_is() {
    let rows = format!("correct,note\n1,\nperhaps,{}\n1,\n", "x".repeat(100_000));
    assert!(Home::new().score_csv("expect_rows = 288", &rows).unwrap_err().contains("line 3"));
}

#[test]
fn a_short_period_has_too_few_rows_whatever_else_is_amiss() {
    let home = Home::new();
    let keys = format!("{DID}expect_rows = 288\nmin_rows = 5");
    assert_eq!(
        void(&home, home.score_csv(&keys, &first_rows(4))),
        ("too few rows: 4 rows, and min_rows is 5".to_owned(), true)
    );
    assert!(void(&home, home.score_csv(&keys, "")).1);
    assert_eq!(valid(home.score_csv("min_rows = 5", &first_rows(5))).1["rows"], 5);
}

#[test]
fn no_rows_are_no_data_and_not_a_rate_of_zero() {
    let home = Home::new();
    assert_eq!(void(&home, home.score_csv("", "correct\n")).0, "no data: there are 0 rows");
    assert!(void(&home, home.score_csv("max_unscorable = 9", "item,correct\n1,\n")).0.contains("unscorable"));
}

#[test]
fn repeated_rows_are_void_within_a_file_and_across_the_baseline() {
    let home = Home::new();
    let reason = |row: &str| void(&home, home.score_csv(DID, &format!("{DELAYED}{row}\n"))).0;
    let start = "repeated rows (1): out/rows.csv, line 290 has the same family, phase and item as";
    assert_eq!(reason("t1,treated,POST,2,0"), format!("{start} out/rows.csv, line 3"));
    assert_eq!(reason("T1,treated,pre,1,0"), format!("{start} pre.csv, line 2"));
}

#[test]
fn unread_answers_are_void_only_past_the_limit() {
    let home = Home::new();
    let rows = DELAYED
        .replace("T1,treated,post,1,1", "T1,treated,post,1,")
        .replace("T1,treated,post,2,1", "T1,treated,post,2,Unscorable");
    assert_eq!(
        void(&home, home.score_csv(&format!("{DID}max_unscorable = 1"), &rows)).0,
        "2 of 576 answers are blank or unscorable, and max_unscorable is 1; the first is at out/rows.csv, line 2"
    );
    let (_, result, _) = valid(home.score_csv(&format!("{DID}max_unscorable = 2"), &rows));
    assert_eq!(result["cells"]["treated_post"]["scored"], 142);
}

#[test]
fn an_external_scorer_is_held_to_the_same_counts() {
    let home = Home::new();
    let keys = "statistic = 'external'\nmin_rows = 3";
    home.write("out/metrics.json", r#"{"score": 1, "rows": 2}"#);
    assert!(void(&home, home.score(keys)).1);
    home.write("out/metrics.json", r#"{"score": 1, "rows": 3, "unscorable": 1}"#);
    assert!(void(&home, home.score(keys)).0.contains("1 unscorable"));
    home.write("out/metrics.json", r#"{"score": 1}"#);
    assert_eq!(valid(home.score_csv(keys, "id,correct\n1,0.5\n2,1\n3,0\n")).1["rows"], 3);
    fs::remove_file(home.path().join("out/metrics.json")).unwrap();
    assert!(void(&home, home.score_csv(keys, "id,grade\n1,a\n")).1);
}

#[test]
fn rows_that_make_no_sense_fail_with_the_file_and_line() {
    let home = Home::new();
    assert!(home.score(DID).unwrap_err().contains("wrote no rows"));
    for (row, cause) in [
        ("T1,placebo,post,2,1", "unknown group \"placebo\""),
        ("T1,treated,later,2,1", "unknown phase \"later\""),
        ("T1,treated,post,2,0.5", "`correct` is \"0.5\""),
        (",treated,post,2,1", "the family is blank"),
        ("T1,control,post,2,1", "the family \"T1\" is in both groups: control here, and treated at pre.csv, line 2"),
        ("T9,treated,post,2,1", "the family \"T9\" is in only one phase"),
    ] {
        let error = home.score_csv(DID, &DELAYED.replace("T1,treated,post,2,1", row)).unwrap_err();
        assert!(error.starts_with(&format!("out/rows.csv, line 3: {cause}")), "{error}");
    }
    let error = home.score_csv(DID, &DELAYED.replace("phase", "stage")).unwrap_err();
    assert!(error.starts_with("out/rows.csv, line 1: the column `phase` is missing"), "{error}");
    let one_group = "family,group,phase,correct\na,treated,pre,0\na,treated,post,1\n";
    assert!(home.score_csv("statistic = 'did'", one_group).unwrap_err().contains("needs control families"));
}
