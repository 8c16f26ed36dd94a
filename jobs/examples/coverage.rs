//! Measures how often each 95% interval holds the true value, on simulated rows.
//!
//! `cargo run --release -p lantern-jobs --example coverage [TRIALS]` prints the tables of docs/figures.md.

use lantern_jobs::stats::{self, Estimate, Family, Generator, Interval, Method, Observation, Outcomes, Tally, Trial};

/// Draws a chance or a change, and has this mean.
type Law = (fn(&mut Generator) -> f64, f64);

const UNEQUAL: [usize; 6] = [4, 8, 12, 24, 36, 60];

fn between(random: &mut Generator, low: f64, high: f64) -> f64 {
    low + (high - low) * random.fraction()
}

fn toss(random: &mut Generator, chance: f64) -> f64 {
    f64::from(random.fraction() < chance)
}

fn normal(random: &mut Generator) -> f64 {
    (-2.0 * (1.0 - random.fraction()).ln()).sqrt() * (std::f64::consts::TAU * random.fraction()).cos()
}

struct Grid {
    trials: usize,
}

impl Grid {
    fn table(&self, subject: &str) {
        println!("\n| {subject} | Method | Held | Width | To spare | Cautioned |\n|{}", " --- |".repeat(6));
    }

    fn row(&self, name: &str, truth: f64, mut trial: impl FnMut(&mut Generator) -> Option<Estimate>) {
        let random = &mut Generator::new(1);
        let estimates: Vec<Estimate> = (0..self.trials).filter_map(|_| trial(random)).collect();
        let intervals: Vec<Interval> = estimates.iter().filter_map(|estimate| estimate.interval).collect();
        let method = match estimates[0].method {
            Method::Wilson => "wilson",
            Method::KornGraubard => "korn_graubard",
            Method::Jeffreys => "jeffreys",
            Method::AgrestiMin => "agresti_min",
            Method::T => "t",
            Method::Cr2 => "cr2",
            Method::Bootstrap => "bootstrap",
        };
        let percent = |count: usize| 100.0 * count as f64 / intervals.len() as f64;
        let width = intervals.iter().map(|Interval { low, high }| high - low).sum::<f64>() / intervals.len() as f64;
        // How far each interval could shrink about its middle and still hold the truth.
        let reach = |Interval { low, high }: &Interval| (2.0 * truth - low - high).abs() / (high - low).max(1e-12);
        let mut reaches: Vec<f64> = intervals.iter().map(reach).collect();
        reaches.sort_unstable_by(f64::total_cmp);
        let cautioned = estimates.iter().filter(|estimate| estimate.caution.is_some()).count();
        println!(
            "| {name} | `{method}` | {:.1}% | {:.1} | {:+.0}% | {:.0}% |",
            percent(reaches.iter().filter(|reach| **reach <= 1.0).count()),
            100.0 * width,
            100.0 / reaches[reaches.len() * 95 / 100] - 100.0,
            100.0 * cautioned as f64 / estimates.len() as f64,
        );
    }
}

/// Families of these sizes. Each has a level of its own, from which its rows' values come.
fn families(
    random: &mut Generator,
    sizes: &[usize],
    level: fn(&mut Generator) -> f64,
    value: impl Fn(&mut Generator, f64) -> f64,
) -> Vec<Observation> {
    let mut rows = Vec::new();
    for (family, size) in (0..).zip(sizes) {
        let level = level(random);
        rows.extend((0..*size).map(|_| Observation { value: value(random, level), weight: 1.0, family: Some(family) }));
    }
    rows
}

/// Each stratum's rows, their weight and their level.
type Strata<'a> = &'a [(usize, f64, f64)];

fn stratified(
    random: &mut Generator,
    strata: Strata<'_>,
    value: impl Fn(&mut Generator, f64) -> f64,
) -> Vec<Observation> {
    let rows = strata.iter().flat_map(|&(rows, weight, level)| std::iter::repeat_n((weight, level), rows));
    rows.map(|(weight, level)| Observation { value: value(random, level), weight, family: None }).collect()
}

fn mean_level(strata: Strata<'_>) -> f64 {
    let whole: f64 = strata.iter().map(|&(rows, weight, _)| rows as f64 * weight).sum();
    strata.iter().map(|&(rows, weight, level)| rows as f64 * weight * level / whole).sum()
}

fn with_spread_weights(random: &mut Generator, mut rows: Vec<Observation>) -> Vec<Observation> {
    for row in &mut rows {
        row.weight = (0.7 * normal(random)).exp();
    }
    rows
}

fn rates(grid: &Grid) {
    grid.table("Rate");
    let strata: [(&str, Strata<'_>); 10] = [
        ("20 rows at 50%", &[(20, 1.0, 0.5)]),
        ("45 rows at 90%", &[(45, 1.0, 0.9)]),
        ("800 rows at 1%", &[(800, 1.0, 0.01)]),
        ("50 rows at 80%, and 50 of weight 2 at 60%", &[(50, 1.0, 0.8), (50, 2.0, 0.6)]),
        ("50 rows at 80%, and 50 of weight 4 at 60%", &[(50, 1.0, 0.8), (50, 4.0, 0.6)]),
        ("38 rows at 97%, and 7 of weight 9.25 at 57%", &[(38, 1.0, 0.97), (7, 9.25, 0.57)]),
        ("38 rows at 97%, and 7 of weight 9.25 at 85%", &[(38, 1.0, 0.97), (7, 9.25, 0.85)]),
        ("200 rows at 99%, and 5 of weight 20 at 70%", &[(200, 1.0, 0.99), (5, 20.0, 0.7)]),
        ("100 rows at 60%, and 30 of weight 100 at 3%", &[(100, 1.0, 0.6), (30, 100.0, 0.03)]),
        ("20 each of weights 1, 5 and 25 at 90, 50 and 20%", &[(20, 1.0, 0.9), (20, 5.0, 0.5), (20, 25.0, 0.2)]),
    ];
    for (name, strata) in strata {
        grid.row(name, mean_level(strata), |random| stats::rate(&stratified(random, strata, toss)));
    }
    grid.row("100 rows at 70%, of spread weights", 0.7, |random| {
        let rows = stratified(random, &[(100, 1.0, 0.7)], toss);
        stats::rate(&with_spread_weights(random, rows))
    });
    let differing: Law = (|random| between(random, 0.45, 0.95), 0.7);
    let clustered: [(&str, &[usize], Law); 9] = [
        ("6 families of 24, all at 70%", &[24; 6], (|_| 0.7, 0.7)),
        ("3 families of 24, from 45% to 95%", &[24; 3], differing),
        ("6 families of 24, from 45% to 95%", &[24; 6], differing),
        ("6 families of 4 to 60, from 45% to 95%", &UNEQUAL, differing),
        ("12 families of 8, from 45% to 95%", &[8; 12], differing),
        ("40 families of 10, from 45% to 95%", &[10; 40], differing),
        ("6 families of 24, from 5% to 95%", &[24; 6], (|random| between(random, 0.05, 0.95), 0.5)),
        ("12 families of 24, from 0% to 20%", &[24; 12], (|random| between(random, 0.0, 0.2), 0.1)),
        (
            "6 families of 24, one in ten at 60%, the rest 1%",
            &[24; 6],
            (|random| 0.01 + 0.59 * toss(random, 0.1), 0.069),
        ),
    ];
    for (name, sizes, (level, truth)) in clustered {
        grid.row(name, truth, |random| stats::rate(&families(random, sizes, level, toss)));
    }
    grid.row("12 families of 8, from 45% to 95%, of spread weights", differing.1, |random| {
        let rows = families(random, &[8; 12], differing.0, toss);
        stats::rate(&with_spread_weights(random, rows))
    });
    grid.row("50 rows at 80%, less a baseline of 50 at 60%", 0.2, |random| {
        let run = stats::rate(&stratified(random, &[(50, 1.0, 0.8)], toss))?;
        let baseline = stats::rate(&stratified(random, &[(50, 1.0, 0.6)], toss))?;
        Some(Estimate { interval: run.less(&baseline), ..run })
    });
}

/// An item's difference. Its chance under control is up to `most`, and the treatment adds `gain`.
fn difference(random: &mut Generator, most: f64, gain: f64, repeats: u32) -> f64 {
    let chance = between(random, 0.0, most);
    (0..repeats).map(|_| toss(random, chance + gain) - toss(random, chance)).sum::<f64>() / f64::from(repeats)
}

fn pairs(grid: &Grid) {
    grid.table("Paired");
    let estimate = |items: &[Observation], outcomes| Some(stats::paired(items, outcomes)?.estimate);
    for (items, repeats, most, gain) in [
        (15, 1, 0.6, 0.2),
        (60, 1, 0.6, 0.0),
        (60, 1, 0.6, 0.2),
        (70, 1, 0.03, 0.03),
        (27, 2, 0.15, 0.2),
        (70, 2, 0.03, 0.03),
        (100, 2, 0.6, 0.1),
        (30, 5, 0.6, 0.2),
    ] {
        let name = format!("{items} items × {repeats}, at {:.1}%, gaining {:.0}", 50.0 * most, 100.0 * gain);
        grid.row(&name, gain, |random| {
            let value = |random: &mut Generator, gain| difference(random, most, gain, repeats);
            estimate(&stratified(random, &[(items, 1.0, gain)], value), Outcomes::Repeated)
        });
    }
    grid.row("The control arm of 27 items × 2, at 30%", 0.3, |random| {
        let mean = |random: &mut Generator, most| {
            let chance = between(random, 0.0, most);
            (toss(random, chance) + toss(random, chance)) / 2.0
        };
        let interval = stats::arm(&stratified(random, &[(27, 1.0, 0.6)], mean), Outcomes::Repeated, 2.0);
        Some(Estimate { value: 0.3, interval, method: Method::KornGraubard, caution: None })
    });
    let twice = |random: &mut Generator, gain| difference(random, 0.5, gain, 2);
    let differing: Law = (|random| between(random, 0.0, 0.5), 0.25);
    let clustered: [(&str, &[usize], Law); 4] = [
        ("6 families of 24 × 2, all gaining 20", &[24; 6], (|_| 0.2, 0.2)),
        ("6 families of 24 × 2, gaining 0 to 50", &[24; 6], differing),
        ("6 families of 4 to 60 × 2, gaining 0 to 50", &UNEQUAL, differing),
        ("20 families of 5 × 2, gaining 0 to 50", &[5; 20], differing),
    ];
    for (name, sizes, (level, truth)) in clustered {
        grid.row(name, truth, |random| estimate(&families(random, sizes, level, twice), Outcomes::Repeated));
    }
    let strata: Strata<'_> = &[(38, 1.0, 0.1), (7, 9.25, 0.3)];
    grid.row("38 items × 2 gaining 10, and 7 of weight 9.25 gaining 30", mean_level(strata), |random| {
        estimate(&stratified(random, strata, twice), Outcomes::Repeated)
    });
    grid.row("100 items × 2 gaining 20, of spread weights", 0.2, |random| {
        let items = stratified(random, &[(100, 1.0, 0.2)], twice);
        estimate(&with_spread_weights(random, items), Outcomes::Repeated)
    });
    let numbers: [(&str, usize, Law); 3] = [
        ("10 numbers, normal", 10, (|random| 0.1 * normal(random), 0.0)),
        ("100 numbers, exponential", 100, (|random| -0.1 * (1.0 - random.fraction()).ln(), 0.1)),
        ("30 numbers, log-normal", 30, (|random| 0.1 * normal(random).exp(), 0.1 * f64::exp(0.5))),
    ];
    for (name, items, (draw, truth)) in numbers {
        grid.row(name, truth, |random| {
            estimate(&stratified(random, &[(items, 1.0, 0.0)], |random, _| draw(random)), Outcomes::Numbers)
        });
    }
}

/// Families start between 25% and 45% correct, so that no change here takes one past 100%.
fn group(random: &mut Generator, sizes: &[usize], change: fn(&mut Generator) -> f64) -> Vec<Family> {
    let family = |size: &usize| {
        let before = between(random, 0.25, 0.45);
        let [pre, post] = [before, before + change(random)].map(|chance| Tally {
            correct: (0..*size).map(|_| toss(random, chance) as u64).sum(),
            total: *size as u64,
        });
        Family { pre, post }
    };
    sizes.iter().map(family).collect()
}

fn trials(grid: &Grid) {
    const CONTROLS_GAIN: f64 = 0.05;
    const ROOM: f64 = 0.65;
    grid.table("Difference in differences");
    let differing: Law = (|random| between(random, 0.05, 0.55), 0.3);
    let scenarios: [(&str, &[usize], Law); 8] = [
        ("6 families of 24, no effect", &[24; 6], (|_| CONTROLS_GAIN, CONTROLS_GAIN)),
        ("6 families of 24, all gaining 35", &[24; 6], (|_| 0.35, 0.35)),
        ("3 families of 24, gaining 5 to 55", &[24; 3], differing),
        ("6 families of 24, gaining 5 to 55", &[24; 6], differing),
        ("6 families of 4, gaining 5 to 55", &[4; 6], differing),
        ("6 families of 4 to 60, gaining 5 to 55", &UNEQUAL, differing),
        ("20 families of 10, gaining 5 to 55", &[10; 20], differing),
        ("6 families of 24, one in four gaining 55", &[24; 6], (|random| 0.55 * toss(random, 0.25), 0.1375)),
    ];
    for (name, sizes, (change, mean)) in scenarios {
        let row = |name: &str, truth: f64, interval: &dyn Fn(&Trial) -> Option<Interval>| {
            grid.row(name, truth, |random| {
                let trial = Trial::new(group(random, sizes, change), group(random, sizes, |_| CONTROLS_GAIN))?;
                let method = if trial.is_balanced() { Method::T } else { Method::Cr2 };
                Some(Estimate { value: trial.estimate(), interval: interval(&trial), method, caution: trial.caution() })
            });
        };
        row(name, mean - CONTROLS_GAIN, &Trial::welch);
        row("Its score", (mean - CONTROLS_GAIN) / ROOM, &|trial| {
            trial.score_interval().map(|Interval { low, high }| Interval { low: low / 100.0, high: high / 100.0 })
        });
    }
}

/// What `interval` can ask for in place of the default.
fn on_request(grid: &Grid) {
    grid.table("Asked for");
    grid.row("A rate in 6 families of 24, from 45% to 95%", 0.7, |random| {
        let mut rows = families(random, &[24; 6], |random| between(random, 0.45, 0.95), toss);
        rows.iter_mut().for_each(|row| row.family = None);
        stats::rate(&rows)
    });
    // Each trial resamples 10,000 times.
    let fewer = Grid { trials: grid.trials / 10 };
    for count in [6, 20] {
        fewer.row(&format!("`did` in {count} families of 24, gaining 5 to 55"), 0.3, |random| {
            let sizes = vec![24; count];
            let treated = group(random, &sizes, |random| between(random, 0.05, 0.55));
            let trial = Trial::new(treated, group(random, &sizes, |_| 0.0))?;
            let interval = trial.bootstrap(1);
            Some(Estimate { value: trial.estimate(), interval, method: Method::Bootstrap, caution: None })
        });
    }
}

fn main() -> Result<(), std::num::ParseIntError> {
    let grid = Grid { trials: std::env::args().nth(1).map_or(Ok(20_000), |text| text.parse())? };
    rates(&grid);
    pairs(&grid);
    trials(&grid);
    on_request(&grid);
    Ok(())
}
