use proptest::prelude::*;

use super::*;

fn verdicts(good: &[&str], bad: &[&str]) -> Verdicts {
    let owned = |list: &[&str]| list.iter().map(|text| text.to_string()).collect::<Vec<_>>();
    Verdicts::new(&owned(good), &owned(bad))
}

fn verdict(reading: Reading) -> &'static str {
    match (reading.good, reading.bad) {
        (Some(_), Some(_)) => "both",
        (Some(_), None) => "good",
        (None, Some(_)) => "bad",
        (None, None) => "none",
    }
}

#[test]
fn the_worked_cases_get_their_verdicts() {
    let verdicts = verdicts(&[BUILT_IN], &[BUILT_IN]);
    for line in include_str!("../../../../tests/cases/verdicts.jsonl").lines() {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        assert_eq!(verdict(verdicts.read(case["message"].as_str().unwrap())), case["verdict"], "{line}");
    }
}

#[test]
fn only_an_asserted_clause_about_the_turn_is_a_verdict() {
    let verdicts = verdicts(&[BUILT_IN], &[BUILT_IN]);
    let mut expected = "";
    let mut wrong = Vec::new();
    for line in include_str!("messages.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(heading) = line.strip_prefix('[') {
            expected = ["good]", "bad]", "both]"].iter().find(|it| **it == heading).map_or("none]", |it| it);
            continue;
        }
        let reading = verdicts.read(&line.replace("\\n", "\n"));
        if verdict(reading) != expected.trim_end_matches(']') {
            wrong.push(format!("[{expected} {line}: {reading:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_phrase_that_is_passed_over_comes_with_the_reason() {
    let verdicts = verdicts(&[BUILT_IN], &[BUILT_IN]);
    for (message, doubt) in [
        ("That worked?", Doubt::Question),
        ("Let me know if that worked", Doubt::Condition),
        ("Add \"that worked\" to the list", Doubt::Quotation),
        ("I don't think that was wrong", Doubt::Negation),
        ("Use the build that worked last week", Doubt::Description),
        ("Status: the import ran and that worked", Doubt::Status),
        ("That's right, I meant the other file", Doubt::Correction),
    ] {
        assert_eq!(verdicts.read(message).passed_over.map(|(_, doubt)| doubt), Some(doubt), "{message}");
    }
}

#[test]
fn a_jobs_own_phrases_replace_the_built_in_ones_and_obey_the_same_rules() {
    let verdicts =
        verdicts(&["Ship it!", "👍", "nice and clean", "das hat geklappt", "exactly"], &["won't fly", "..."]);
    for (message, expected) in [
        ("ship it", "good"),
        ("OK, SHIP IT.", "good"),
        ("👍", "good"),
        ("That's nice and clean", "good"),
        ("Ja, das hat geklappt", "good"),
        ("Exactly!", "good"),
        ("That won’t fly", "bad"),
        ("That was wrong", "bad"),
        ("That worked", "none"),
        ("Should we ship it?", "none"),
        ("Don't ship it", "none"),
        ("If the tests pass, ship it", "none"),
        ("The ship itself is late", "none"),
    ] {
        assert_eq!(verdict(verdicts.read(message)), expected, "{message}");
    }
}

proptest! {
    #[test]
    fn a_quoted_message_is_never_a_verdict(message in "(that|it|you|what|the|worked|still|fails|n't|thanks|İ|é|[ ,.?'`>\n]| ){0,30}") {
        let verdicts = verdicts(&[BUILT_IN], &[BUILT_IN]);
        verdicts.read(&message);
        prop_assert_eq!(verdict(verdicts.read(&format!("\"{message}\""))), "none");
    }
}
