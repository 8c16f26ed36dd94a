//! From rows to each family's figures: a `(family, id)` counts once in a period, by its latest row.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use indexmap::{IndexMap, IndexSet};

use super::Spec;
use super::chance::{Chance, Outcome};
use super::chances::{Chances, NO_WORD, OTHER_WORD};
use super::figures::{Case, Counts, Family, Rate, Spread};

const LISTED_REPEATS: usize = 20;
const COUNTED_WORDS: usize = 12;

/// The period's families, those of `spec.families` first, and the previous period's rates.
pub fn count(chances: Chances, spec: &Spec, sample_rows: usize) -> (Vec<Family>, BTreeMap<String, Rate>) {
    let Chances { mut all, families: names, words, .. } = chances;
    // Of two rows with the same time, the later in the input is the later.
    all.sort_unstable_by(|a, b| {
        let order = |chance: &Chance| (chance.is_previous, chance.family, u128::from_be_bytes(chance.key));
        order(a).cmp(&order(b)).then_with(|| b.at_seconds.total_cmp(&a.at_seconds).then(b.ordinal.cmp(&a.ordinal)))
    });
    all.dedup_by_key(|chance| (chance.is_previous, chance.key));
    let mut found = BTreeMap::new();
    let mut previous = BTreeMap::new();
    for group in all.chunk_by(|a, b| (a.is_previous, a.family) == (b.is_previous, b.family)) {
        let name = names[usize::from(group[0].family)].clone();
        if group[0].is_previous {
            previous.insert(name, Cases::of(group).rate());
        } else {
            found.insert(name.clone(), family(name, group, &words, sample_rows));
        }
    }
    let empty = |name: &str| (name.to_owned(), Family { family: name.to_owned(), ..Family::default() });
    let mut families: IndexMap<String, Family> = spec.families.iter().map(|name| empty(name.trim())).collect();
    let mut found: Vec<_> = found.into_iter().collect();
    found.sort_by_cached_key(|(name, _)| natural_order(name));
    families.extend(found);
    (families.into_values().collect(), previous)
}

/// `L2` comes before `L10`.
fn natural_order(name: &str) -> (String, Option<u64>) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem.to_lowercase(), name[stem.len()..].parse().ok())
}

fn having(group: &[Chance], outcome: Outcome) -> impl Iterator<Item = &Chance> {
    group.iter().filter(move |chance| chance.outcome == outcome)
}

#[derive(Default)]
struct Cases {
    repeats: u64,
    clean: u64,
    unscorable: u64,
    pending: u64,
}

impl Cases {
    fn of(group: &[Chance]) -> Self {
        let mut cases = Self::default();
        for chance in group {
            *match chance.outcome {
                Outcome::Repeat => &mut cases.repeats,
                Outcome::Clean => &mut cases.clean,
                Outcome::Unscorable => &mut cases.unscorable,
                Outcome::Pending => &mut cases.pending,
            } += 1;
        }
        cases
    }

    fn rate(&self) -> Rate {
        Rate::of(self.repeats, self.repeats + self.clean)
    }
}

/// `group` is in the order of its keys, which is a seeded shuffle.
fn family(name: String, group: &[Chance], words: &IndexSet<String>, sample_rows: usize) -> Family {
    let repeats: Vec<&Chance> = having(group, Outcome::Repeat).collect();
    let mut by_time = repeats.clone();
    let repeats = repeats.iter().copied();
    let cases = Cases::of(group);
    by_time.sort_unstable_by(|a, b| b.at_seconds.total_cmp(&a.at_seconds).then(b.ordinal.cmp(&a.ordinal)));
    let severities =
        || repeats.clone().filter(|chance| chance.severity != NO_WORD).map(|chance| chance.severity_number);
    let numbers = severities().all(f32::is_finite).then(|| spread(severities().map(f64::from).collect())).flatten();
    Family {
        family: name,
        now: cases.rate(),
        unscorable: cases.unscorable,
        pending: cases.pending,
        severity: counts(repeats.clone().map(|chance| chance.severity), words),
        severity_spread: numbers.map(|s| Spread {
            least: s.least as f32,
            median: s.median as f32,
            most: s.most as f32,
        }),
        verifier: counts(group.iter().map(|chance| chance.verifier), words),
        seconds_between_repeats: spread(
            by_time.windows(2).map(|pair| pair[0].at_seconds - pair[1].at_seconds).collect(),
        ),
        latest_repeats: by_time.iter().take(LISTED_REPEATS).map(|chance| Case::of(chance)).collect(),
        sample: repeats.chain(having(group, Outcome::Clean)).take(sample_rows).map(Case::of).collect(),
        ..Family::default()
    }
}

fn counts(values: impl Iterator<Item = u16>, words: &IndexSet<String>) -> Counts {
    let mut by_word: HashMap<u16, u64> = HashMap::new();
    for word in values.filter(|word| *word != NO_WORD) {
        *by_word.entry(word).or_default() += 1;
    }
    let mut ranked: Vec<_> = by_word.into_iter().collect();
    ranked.sort_unstable_by_key(|(word, count)| (*word == OTHER_WORD, Reverse(*count), &words[usize::from(*word)]));
    let mut counts = Counts::new();
    for (rank, (word, count)) in ranked.into_iter().enumerate() {
        let word = if rank < COUNTED_WORDS { word } else { OTHER_WORD };
        *counts.entry(words[usize::from(word)].clone()).or_default() += count;
    }
    counts
}

fn spread(mut values: Vec<f64>) -> Option<Spread<f64>> {
    values.sort_unstable_by(f64::total_cmp);
    let least = *values.first()?;
    let most = *values.last()?;
    Some(Spread { least, median: values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]), most })
}
