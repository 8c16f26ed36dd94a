//! The figures that valid rows give.

use serde_json::json;

use super::*;

#[test]
fn the_delayed_trial_gives_its_known_score() {
    let home = Home::new();
    let keys = format!("{DID}interval = 'bootstrap'\nexpect_rows = 288\nkeep_if = ['low > 0', 'control_post >= 75%']");
    let (summary, result, headline) = valid(home.score_csv(&keys, DELAYED));
    assert_near(&result["score"], 62.92, 0.005);
    assert_near(&result["estimate"], 0.3889, 0.00005);
    assert_near(&result["low"], 0.222, 0.008);
    assert_near(&result["high"], 0.569, 0.008);
    assert_eq!((&result["rows"], &result["decision"]), (&json!(288), &json!("keep")));
    assert_eq!(result["cells"]["control_post"], json!({"mean": 0.75, "correct": 108, "scored": 144}));
    assert_eq!(result["families"].as_array().unwrap().len(), 12);
    assert_near(&result["families"][0]["change"], 0.75, 1e-12);
    // The exact ends pin the seeded draws, which no release may change.
    assert_eq!(
        summary,
        "score 62.9: difference in differences +38.9 points (95% interval +22.2 to +56.3); \
         treated 38% (55/144) to 83% (120/144), controls 69% (99/144) to 75% (108/144); decision: keep; \
         with so few families the bootstrap's interval is too narrow"
    );
    assert_eq!(headline.unwrap().plotted().unwrap().to_string(), "62.9 (36.0 to 91.0)");
    assert_eq!(fs::read_to_string(home.path().join("out/frozen-baseline.csv")).unwrap(), PRE);
}

#[test]
fn the_immediate_trial_gives_its_known_score_and_scipys_t_interval() {
    let (_, result, _) = valid(Home::new().score_csv(DID, IMMEDIATE));
    assert_eq!((&result["interval"], &result["decision"]), (&json!("t"), &Value::Null));
    assert_near(&result["score"], 55.06, 0.005);
    assert_near(&result["low"], 0.100_192_834_298, 1e-9);
    assert_near(&result["high"], 0.580_362_721_257, 1e-9);
}

#[test]
fn the_order_and_spelling_of_rows_change_nothing() {
    let home = Home::new();
    let expected = home.score_csv(DID, DELAYED);
    let respelt = |text: &str, words: [&str; 2]| {
        let rows = text.lines().skip(1).map(|line| {
            let cells: Vec<&str> = line.split(',').collect();
            let answer = words[usize::from(cells[4] == "1")];
            format!(
                "{answer};{};{};{};{}\r\n\r\n",
                cells[3],
                cells[2].to_uppercase(),
                cells[1].to_uppercase(),
                cells[0]
            )
        });
        let rows: String = rows.collect::<Vec<_>>().into_iter().rev().collect();
        format!("\u{feff}Delayed readout\r\nCorrect;Item;PHASE;Group;Family\r\n{rows}")
    };
    for words in [["No", "YES"], ["FALSE", "true"], ["0,0", "1.0"]] {
        home.write("pre.csv", &respelt(PRE, words));
        assert_eq!(home.score_csv(DID, &respelt(DELAYED, words)), expected);
    }
    assert_eq!(home.score_csv(DID, &DELAYED.to_lowercase()), expected);
}

const SMALL: &str = "family,group,phase,correct\na,treated,pre,1\na,treated,post,0\nb,treated,pre,1\nb,treated,post,1\n\
                     c,control,pre,0\nc,control,post,0\nd,control,pre,0\nd,control,post,0\n";

#[test]
fn a_perfect_pretest_has_no_score_and_says_why() {
    let (summary, result, headline) = valid(Home::new().score_csv("statistic = 'did'", SMALL));
    assert_eq!((&result["score"], &result["estimate"]), (&Value::Null, &json!(-0.5)));
    assert!(summary.contains("no score: the treated pretest is 100%"), "{summary}");
    assert_eq!(headline.unwrap().plotted().unwrap().to_string(), "-50.0 points (-685.3 to 585.3)");
}

#[test]
fn a_family_with_no_scorable_answer_in_a_phase_is_left_out_and_named() {
    let rows = format!("{SMALL}e,treated,pre,0\ne,treated,post,unscorable\n");
    let (summary, result, _) = valid(Home::new().score_csv("statistic = 'did'\nmax_unscorable = 1", &rows));
    assert_eq!((&result["estimate"], &result["unscorable"]), (&json!(-0.5), &json!(1)));
    assert!(summary.ends_with("in a phase: e"), "{summary}");
}

#[test]
fn many_families_are_listed_in_a_file() {
    let home = Home::new();
    let more: String = (0..200).map(|n| format!("f{n},control,pre,0\nf{n},control,post,1\n")).collect();
    let (_, result, _) = valid(home.score_csv("statistic = 'did'\ninterval = 't'", &format!("{SMALL}{more}")));
    assert_eq!(result["families"].as_array().unwrap().len(), 200);
    assert_eq!(fs::read_to_string(home.path().join("out/family-changes.csv")).unwrap().lines().count(), 205);
}

#[test]
fn a_rate_has_its_wilson_interval_and_counts_the_unscorable_apart() {
    let rows = format!("correct\n{}{}\"\"\nNA\n", "yes\n".repeat(41), "no\n".repeat(4));
    let (summary, result, _) = valid(Home::new().score_csv("max_unscorable = 2\nrevert_if = 'high < 0.97'", &rows));
    assert_eq!(
        summary,
        "41 of 45 correct: 91.1% (95% interval 79.3 to 96.5); 2 unscorable, counted apart; decision: revert"
    );
    assert_near(&result["low"], 0.792_664_246_657, 1e-9);
    assert_eq!(result["rows"], 47);
}

#[test]
fn unequal_families_get_an_interval_centred_on_the_estimate_and_a_score_gets_its_own() {
    let rows = DELAYED.lines().filter(|line| !line.starts_with("T1,treated,post,1")).collect::<Vec<_>>().join("\n");
    let (_, result, headline) = valid(Home::new().score_csv(DID, &rows));
    assert_eq!(result["interval"], "cr2");
    let figure = |name: &str| result[name].as_f64();
    assert_near(&result["estimate"], (figure("low").unwrap() + figure("high").unwrap()) / 2.0, 1e-12);
    let plotted = headline.unwrap().plotted().unwrap();
    assert!(plotted.low.is_some());
    assert_eq!((plotted.low, plotted.high), (figure("score_low"), figure("score_high")));
}

#[test]
fn few_families_that_show_no_effect_are_cautioned() {
    // Each family has 8 of 24 before, and these after.
    let is_cautioned = |treated: &[usize]| {
        let mut rows = "family,group,phase,correct\n".to_owned();
        for (group, after) in [("treated", treated), ("control", [7, 8, 9, 10, 11, 9].as_slice())] {
            for (family, after) in after.iter().enumerate() {
                for (phase, correct) in [("pre", 8), ("post", *after)] {
                    let row = |item| format!("{group}{family},{group},{phase},{}\n", item < correct);
                    rows.extend((0..24).map(row));
                }
            }
        }
        let (summary, ..) = valid(Home::new().score_csv("statistic = 'did'", &rows));
        summary.contains("the interval may be too narrow")
    };
    let none = [7, 8, 9, 10, 8, 6];
    assert!(is_cautioned(&none));
    assert!(!is_cautioned(&none.repeat(2)));
    assert!(!is_cautioned(&[7, 8, 9, 10, 8, 22]));
    assert!(!is_cautioned(&[13, 14, 15, 14, 13, 15]));
}

#[test]
fn did_refuses_weights() {
    let rows = "family,group,phase,correct,weight\na,treated,pre,1,1\na,treated,post,0,3\n";
    let error = Home::new().score_csv("statistic = 'did'", rows).unwrap_err();
    assert!(error.starts_with("out/rows.csv, line 3: `did` weighs every answer the same"), "{error}");
}

#[test]
fn a_querys_rows_are_kept_and_give_the_same_result_again() {
    let home = Home::new();
    let store = rusqlite::Connection::open_in_memory().unwrap();
    store.execute_batch("CREATE TABLE t (at, ok); INSERT INTO t VALUES (9, 0), (10, 1), (19, 0), (20, 0)").unwrap();
    let spec = spec("sql = 'SELECT ok AS correct FROM t WHERE at >= :since AND at < :until'");
    let scored = score(&spec, home.path(), &home.path().join("out"), Some(&store), period()).unwrap();
    assert_eq!(home.score(""), Ok(scored.clone()));
    assert_eq!(valid(Ok(scored)).1["score"], 50.0);
}

#[test]
fn an_external_scorers_numbers_make_the_headline_and_the_decision() {
    let home = Home::new();
    let metrics = r#"{"score": 76.2, "low": 70, "high": "81.5", "a": {"rate": 0.4}, "b_rate": 0.3, "model": "m"}"#;
    home.write("out/metrics.json", &format!("\u{feff}{metrics}"));
    let (summary, result, _) =
        valid(home.score("statistic = 'external'\nkeep_if = ['a.rate > b_rate', 'score > 73.7']"));
    assert_eq!(summary, "score 76.2 (70.0 to 81.5); decision: keep; left out for not being numbers: model");
    assert_eq!(result["metrics"], json!({"score": 76.2, "low": 70, "high": 81.5, "a.rate": 0.4, "b_rate": 0.3}));
    home.write("out/metrics.json", r#"{"wins": 3}"#);
    assert_eq!(valid(home.score("statistic = 'external'")).2, None);
}

#[test]
fn faulty_metrics_fail_the_run() {
    let home = Home::new();
    assert!(home.score("statistic = 'external'").unwrap_err().contains("must write $LANTERN_OUT/metrics.json"));
    for (metrics, keys, cause) in [
        ("{\"score\": NaN}", "", "null in place of NaN"),
        ("[1]", "", "one JSON object"),
        ("{}", "", "holds no number"),
        ("{\"score\": \"good\"}", "", "`score` is \"good\""),
        ("{\"low\": 2, \"high\": 1}", "", "is above `high`"),
        ("{\"rows\": 1.5}", "", "whole number"),
        ("{\"score\": 1}", "min_rows = 5", "put `rows` in metrics.json"),
        ("{\"score\": 1}", "keep_if = 'low > 0'", "no number named `low`"),
    ] {
        home.write("out/metrics.json", metrics);
        let error = home.score(&format!("statistic = 'external'\n{keys}")).unwrap_err();
        assert!(error.contains(cause), "{metrics}: {error}");
    }
}
