//! Measures how often each 95% interval holds the true value, on simulated trials of 6 families a group.
//!
//! `cargo run --release -p lantern-jobs --example coverage [TRIALS]` prints the tables of docs/readouts.md.

use anyhow::Context;
use lantern_jobs::stats::{Family, Generator, Interval, Tally, Trial, wilson};

const FAMILIES: usize = 6;
const CONTROL_CHANGE: f64 = 0.05;

/// Draws a family's true change. Chances start between 0.25 and 0.45, so no change takes one past 0 or 1.
type Change = fn(&mut Generator) -> f64;

/// A name, the items a phase, a treated family's change, and the mean of that change.
const SCENARIOS: [(&str, u64, Change, f64); 5] = [
    ("No effect", 24, |_| CONTROL_CHANGE, CONTROL_CHANGE),
    ("Every treated family gains 35 points", 24, |_| 0.35, 0.35),
    ("Gains spread evenly from 5 to 55 points", 24, |random| between(random, 0.05, 0.55), 0.3),
    ("The same, with few items", 4, |random| between(random, 0.05, 0.55), 0.3),
    ("One family in four gains 55 points, the rest none", 24, |random| 0.55 * f64::from(random.below(4) == 0), 0.1375),
];

fn between(random: &mut Generator, low: f64, high: f64) -> f64 {
    low + (high - low) * random.fraction()
}

fn answer(random: &mut Generator, items: u64, chance: f64) -> Tally {
    Tally { correct: (0..items).map(|_| u64::from(random.fraction() < chance)).sum(), total: items }
}

fn group(random: &mut Generator, items: u64, change: Change) -> Vec<Family> {
    let family = |_| {
        let before = between(random, 0.25, 0.45);
        let change = change(random);
        Family { pre: answer(random, items, before), post: answer(random, items, before + change) }
    };
    (0..FAMILIES).map(family).collect()
}

/// The share of intervals that hold `truth`, and their mean width, as two cells of a table.
fn coverage(intervals: &[Interval], truth: f64) -> String {
    let count = intervals.len() as f64;
    let held = intervals.iter().filter(|interval| interval.low <= truth && truth <= interval.high).count();
    let width = intervals.iter().map(|interval| interval.high - interval.low).sum::<f64>() / count;
    format!("{:.1}% | {:.0}", 100.0 * held as f64 / count, 100.0 * width)
}

fn main() -> anyhow::Result<()> {
    let trials: u64 =
        std::env::args().nth(1).map_or(Ok(10_000), |text| text.parse()).context("TRIALS must be a number")?;
    let random = &mut Generator::new(1);

    println!("| Simulated trial | Items a phase | `bootstrap` | Width | `t` | Width |\n|{}", " --- |".repeat(6));
    for (name, items, change, mean_change) in SCENARIOS {
        let mut bootstrap = Vec::new();
        let mut welch = Vec::new();
        for seed in 0..trials {
            let trial = Trial::new(group(random, items, change), group(random, items, |_| CONTROL_CHANGE));
            let trial = trial.context("a group is empty")?;
            bootstrap.extend(trial.bootstrap(seed));
            welch.extend(trial.welch());
        }
        let truth = mean_change - CONTROL_CHANGE;
        println!("| {name} | {items} | {} | {} |", coverage(&bootstrap, truth), coverage(&welch, truth));
    }

    println!("\n| Simulated rate, 6 families of 24 items | `wilson` | Width |\n|{}", " --- |".repeat(3));
    for (name, low, high) in [
        ("Every family at 70%", 0.7, 0.7),
        ("Every family at 95%", 0.95, 0.95),
        ("Families spread evenly from 45% to 95%", 0.45, 0.95),
    ] {
        let interval = |_| {
            let family = |_| {
                let chance = between(random, low, high);
                answer(random, 24, chance)
            };
            let all = (0..FAMILIES).map(family).fold(Tally::default(), |sum, next| sum + next);
            wilson(all.correct, all.total)
        };
        let intervals: Vec<Interval> = (0..trials).filter_map(interval).collect();
        println!("| {name} | {} |", coverage(&intervals, (low + high) / 2.0));
    }
    Ok(())
}
