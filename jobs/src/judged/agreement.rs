//! How far the raters agree, and how much of that is beyond chance.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Agreement {
    /// Those that every rater labelled.
    pub rows: u64,
    /// Those on which they all gave the same label.
    pub agreed: u64,
    /// Cohen's for two raters, and Fleiss's for more. It has no value if only one label was ever given.
    pub kappa: Option<f64>,
}

impl Agreement {
    /// Each row has one label from each of two or more raters, in the same order.
    pub fn of(rows: &[Vec<String>]) -> Self {
        let agreed = rows.iter().filter(|labels| labels.iter().all(|label| *label == labels[0])).count();
        Self { rows: rows.len() as u64, agreed: agreed as u64, kappa: kappa(rows) }
    }
}

fn kappa(rows: &[Vec<String>]) -> Option<f64> {
    let raters = rows.first()?.len();
    let mut given = BTreeMap::<&str, Vec<f64>>::new();
    let mut agreeing_pairs = 0;
    for labels in rows {
        for (rater, label) in labels.iter().enumerate() {
            given.entry(label).or_insert_with(|| vec![0.0; raters])[rater] += 1.0;
            agreeing_pairs += labels[..rater].iter().filter(|other| *other == label).count();
        }
    }
    if given.len() < 2 {
        return None;
    }
    let count = rows.len() as f64;
    let observed = agreeing_pairs as f64 / (count * (raters * (raters - 1) / 2) as f64);
    let by_chance = |times: &Vec<f64>| match times[..] {
        [first, second] => first * second / (count * count),
        _ => (times.iter().sum::<f64>() / (count * raters as f64)).powi(2),
    };
    let expected: f64 = given.values().map(by_chance).sum();
    Some((observed - expected) / (1.0 - expected))
}
