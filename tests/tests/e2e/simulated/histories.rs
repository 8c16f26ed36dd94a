//! The promises hold in seeded histories, and the oracle notices when they do not.

use lantern_tests::simulation::{self, Flaw, Rule};

#[test]
fn the_promises_hold_under_every_kind_of_fault() {
    let sweep = simulation::sweep(0..300, || ()).unwrap();
    let failures: Vec<_> =
        sweep.failures.iter().map(|(seed, violation)| format!("--seed {seed}: {violation}")).collect();
    assert!(failures.is_empty(), "replay with `cargo run --example simulate --`:\n{}", failures.join("\n"));

    let crashes = ["agent", "coordinator"].map(|side| {
        ["before a commit", "after a commit", "between steps"].map(|when| format!("{side} crashes {when}"))
    });
    let messages = ["lost", "repeated", "delayed", "from an ended session"].map(|fate| format!("messages {fate}"));
    let ends = ["succeeded", "failed", "timed_out", "cancelled", "skipped", "lost"]
        .map(|state| format!("runs ended as {state}"));
    let origins = ["schedule", "once", "manual", "backfill"].map(|origin| format!("runs from {origin}"));
    let others =
        ["partitions", "clock steps back", "clock steps forward", "switches turned off", "edits"].map(String::from);
    for kind in crashes.iter().flatten().chain(&messages).chain(&ends).chain(&origins).chain(&others) {
        assert!(sweep.tally.0.get(kind).is_some_and(|count| *count >= 20), "too few {kind}: {:?}", sweep.tally);
    }
}

#[test]
fn a_seed_replays_exactly() {
    let trace = |seed| simulation::replay(seed, None).unwrap().0.to_string();
    let traces: Vec<_> = (0..20).map(trace).collect();
    assert!(
        traces.iter().any(|trace| trace.contains("Run {")),
        "no seed has a run by hand, whose id is drawn by chance"
    );
    assert!(traces.windows(2).all(|pair| pair[0] != pair[1]));
    (0..).zip(traces).for_each(|(seed, first)| assert_eq!(trace(seed), first, "seed {seed}"));
}

#[test]
fn each_deliberate_flaw_is_caught_by_the_rule_that_it_breaks() {
    for (flaw, rule, words) in [
        (Flaw::ForgetfulJournal, Rule::AtMostOnce, "began twice"),
        (Flaw::ForgetfulJournal, Rule::ResultsKept, "ended as succeeded, but is lost"),
        (Flaw::UnreadSwitch, Rule::SwitchWins, "began with its switch off"),
        (Flaw::UnwatchedSwitch, Rule::SwitchWins, "ran on"),
        (Flaw::FastClock, Rule::NeverEarly, "before its time"),
        (Flaw::LateAlarm, Rule::OneRunPerDueTime, "slept through"),
        (Flaw::IgnoredOverlap, Rule::Overlap, "began while"),
        (Flaw::LeakyStream, Rule::AllWorkEnds, "never ended"),
        (Flaw::ForgedEvent, Rule::LedgerVerifies, "the events tell of"),
    ] {
        let mut violations = (0..500).flat_map(|seed| simulation::replay(seed, Some(flaw)).unwrap().1);
        assert!(
            violations.any(|found| found.rule == rule && found.what.contains(words)),
            "{flaw:?} never broke {rule:?}"
        );
    }
}
