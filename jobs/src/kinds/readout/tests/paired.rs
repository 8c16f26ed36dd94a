//! Two arms, compared item by item.

use serde_json::json;

use super::*;

const TWO_ARMS: &str = include_str!("../../../../tests/cases/two-arms.csv");
const ONCE: &str = include_str!("../../../../tests/cases/paired-once.csv");
const PAIRED: &str = "statistic = 'paired'\n";

#[test]
fn the_evidence_card_gives_its_known_figures() {
    let keys = format!(
        "{PAIRED}run = 'x'\nmetrics = ['false_conclusion', 'abstained']\n\
         keep_if = ['false_conclusion.high < 0', 'abstained.treated <= 5%', 'p < 0.01']"
    );
    assert_eq!(spec(&keys).validate(), Ok(()));
    let (summary, result, headline) = valid(Home::new().score_csv(&keys, TWO_ARMS));
    assert_eq!(
        summary,
        "false_conclusion: control 27.8%, treated 7.4% on 27 items, a difference of -20.4 points \
         (95% interval -31.7 to -6.3), p = 0.005; abstained: control 1.4%, treated 4.3% on 70 items, \
         a difference of +2.9 points (95% interval -1.1 to +6.6), p = 0.156; decision: keep"
    );
    let metrics = &result["metrics"];
    assert_near(&metrics["false_conclusion.low"], -0.316_586_311_783, 1e-9);
    assert_near(&metrics["abstained.treated"], 3.0 / 70.0, 1e-12);
    assert_eq!((&metrics["false_conclusion.rows"], &metrics["false_conclusion.items"]), (&json!(108), &json!(27)));
    assert_eq!((&result["rows"], &result["unscorable"]), (&json!(400), &json!(0)));
    assert_eq!(result["interval"], "agresti_min");
    assert_eq!(result["estimate"], metrics["false_conclusion.estimate"]);
    assert_eq!(headline.unwrap().plotted().unwrap().to_string(), "-20.4 points (-31.7 to -6.3)");
}

#[test]
fn one_repeat_has_the_exact_mcnemar_p() {
    let (_, result, _) = valid(Home::new().score_csv(PAIRED, ONCE));
    assert_near(&result["metrics"]["correct.p"], 0.136_045_947_671, 1e-9);
    assert_near(&result["estimate"], -0.15, 1e-12);
    assert_eq!(result["metrics"]["correct.control_low"], crate::stats::wilson(42, 60).unwrap().low);
}

#[test]
fn numbers_are_compared_by_item_means_on_their_own_scale() {
    let rows = "item;arm;repeat;seconds\na;control;1;1,5\na;control;2;2,500\na;treated;1;3\n\
                b;Control;1;4\nb;TREATED;1;6\nc;control;1;−1\nc;treated;1;2\n";
    let (summary, result, headline) = valid(Home::new().score_csv(&format!("{PAIRED}metrics = 'seconds'"), rows));
    assert_eq!(
        summary,
        "seconds: control 1.67, treated 3.67 on 3 items, a difference of +2.00 (95% interval -0.48 to +4.48), p = 0.074"
    );
    assert_eq!((&result["interval"], &result["score"]), (&json!("t"), &Value::Null));
    assert_eq!(headline.unwrap().plotted().unwrap().to_string(), "2.0 (-0.5 to 4.5)");
}

#[test]
fn marks_between_thousands_are_read_where_they_can_mean_one_thing() {
    for number in ["1,228.25", "1.228,25", "1\u{a0}228,25"] {
        let rows = format!("item,arm,correct\na,control,0\na,treated,\"{number}\"\n");
        assert_eq!(valid(Home::new().score_csv(PAIRED, &rows)).1["estimate"], 1228.25);
    }
}

#[test]
fn a_mark_that_may_stand_between_thousands_is_judged_by_the_rest_of_the_file() {
    let home = Home::new();
    let score = |delimiter: &str, control: &str, treated: &str| {
        let rows = format!("item;arm;correct\na;control;{control}\na;treated;{treated}\n");
        home.score_csv(PAIRED, &rows.replace(';', delimiter))
    };
    for (delimiter, control, treated) in [(";", "1.400", "0.125"), (";", "1,400", "900"), (",", "1.400", "900")] {
        assert_eq!(valid(score(delimiter, control, treated)).1["control"], 1.4);
    }
    for (delimiter, control, treated) in
        [(";", "1.400", "2,5"), (";", "1.400", "900"), ("\t", "1.400", "2,5"), (";", "1,400", "2.5")]
    {
        let error = score(delimiter, control, treated).unwrap_err();
        assert!(error.contains(&format!("line 2: `correct` is {control:?}")) && error.contains("or 1400"), "{error}");
    }
    let error = home.score_csv("", "correct;weight\n1;2,5\n0;1.400\n").unwrap_err();
    assert!(error.starts_with("out/rows.csv, line 3: `weight` is \"1.400\", which may be 1.4 or 1400"), "{error}");
}

#[test]
fn weights_and_families_are_used() {
    let rows = "family,item,arm,correct,weight\nf,1,control,0,3\nf,1,treated,1,3\nf,2,control,0,1\nf,2,treated,0,1\n\
                g,1,control,1,1\ng,1,treated,0,1\n";
    let (_, result, _) = valid(Home::new().score_csv(PAIRED, rows));
    assert_eq!((&result["estimate"], &result["items"]), (&json!(0.4), &json!(3)));
    assert_eq!((&result["control"], &result["treated"]), (&json!(0.2), &json!(0.6)));
    assert_eq!(result["interval"], "cr2");
}

#[test]
fn a_baseline_can_hold_the_control_arm() {
    let home = Home::new();
    let without = |arm| ONCE.lines().filter(|line| !line.starts_with(arm)).collect::<Vec<_>>().join("\n");
    home.write("control.csv", &without("treated"));
    let (_, result, _) = valid(home.score_csv(&format!("{PAIRED}baseline = 'control.csv'"), &without("control")));
    assert_near(&result["p"], 0.136_045_947_671, 1e-9);
}

#[test]
fn an_item_with_a_value_in_one_arm_is_left_out_and_counted() {
    let rows = format!("{ONCE}control,x,1\ntreated,x,-\ncontrol,y,\ntreated,y,1\n");
    let (summary, result, _) = valid(Home::new().score_csv(&format!("{PAIRED}max_unscorable = 1"), &rows));
    assert_eq!((&result["items"], &result["unscorable"]), (&json!(60), &json!(1)));
    assert!(summary.ends_with("correct: 2 items left out for having a value in only one arm"), "{summary}");
}

#[test]
fn rows_that_do_not_pair_up_are_void() {
    let home = Home::new();
    for (rows, cause) in [
        (format!("{ONCE}control,x,1\n"), "only one arm (1 of 61): the item at out/rows.csv, line 122 has no treated"),
        (format!("{ONCE}control,m0,1\n"), "line 122 has the same item, arm and repeat as out/rows.csv, line 2"),
        (format!("{ONCE}control,x,\ntreated,x,1\n"), "1 of 122 answers are blank or unscorable"),
        ("item,arm,correct\na,control,-\na,treated,-\n".to_owned(), "no data"),
    ] {
        let Ok(Scored::Void { reason, .. }) = home.score_csv(PAIRED, &rows) else { panic!("not void: {cause}") };
        assert!(home.local(&reason).contains(cause), "{reason}");
    }
}

#[test]
fn rows_that_make_no_sense_fail_at_their_line() {
    let home = Home::new();
    for (row, cause) in [
        ("a,placebo,1,1", "unknown arm \"placebo\""),
        (",treated,1,1", "the item is blank"),
        ("a,treated,12%,1", "`correct` is \"12%\"; write a plain number"),
        ("a,treated,\"1,250\",1", "`correct` is \"1,250\", which may be 1.250 or 1250"),
        ("a,treated,inf,1", "`correct` is inf"),
        ("a,treated,1,2", "the `weight` is 2 here, and 1 for the same item"),
        ("a,treated,1,-1", "`weight` is -1"),
        ("a,treated,1,", "the `weight` is blank at out/rows.csv, line 3"),
    ] {
        let error = home.score_csv(PAIRED, &format!("item,arm,correct,weight\na,control,1,1\n{row}\n")).unwrap_err();
        assert!(error.starts_with(&format!("out/rows.csv, line 3: {cause}")), "{error}");
    }
}
