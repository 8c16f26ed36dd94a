//! `statistic = "did"`: checking that the rows form a trial, and reporting its cells and families.

use std::path::Path;

use anyhow::{bail, ensure};
use lantern_base::durable;
use lantern_base::text::excerpt;

use super::cells::Mark;
use super::criteria::CELLS;
use super::entry::{Column, Entry, Numbering};
use super::measured::{Measured, caution_in_words};
use super::result::{Bootstrap, CellMean, Details, FamilyChange};
use super::spot::{Part, Sources, Spot};
use super::{IntervalMethod, Spec};
use crate::headline::{Headline, ScoreInterval, Statistic};
use crate::rows::{Cell, CsvWriter};
use crate::stats::{Family, Interval, Method, Tally, Trial};

/// A result goes in the ledger and on a page. Past this many, the families are listed in a file.
const MOST_LISTED: usize = 200;
/// With fewer families in all, a percentile bootstrap holds the truth less than 93.5% of the time.
const FEWEST_TO_RESAMPLE: usize = 40;
const FAMILIES_FILE: &str = "family-changes.csv";
const FAMILY_KEYS: [&str; 8] = ["family", "group", "pre", "post", "change", "pre_scored", "post_scored", "unscorable"];

const GROUPS: [&str; 2] = ["treated", "control"];
const PHASES: [&str; 2] = ["pre", "post"];

#[derive(Debug, Clone, Copy, Default)]
struct Phase {
    rows: u64,
    scored: Tally,
    unscorable: u64,
}

struct FamilyAnswers {
    name: String,
    /// An index into [`GROUPS`].
    group: usize,
    /// In the order of [`PHASES`].
    phases: [Phase; 2],
    first: Spot,
}

impl FamilyAnswers {
    fn tallies(&self) -> Family {
        Family { pre: self.phases[0].scored, post: self.phases[1].scored }
    }
}

#[derive(Default)]
pub struct Families {
    names: Numbering,
    /// In the order of their first rows.
    families: Vec<FamilyAnswers>,
    /// That of every scored row.
    weight: Option<f64>,
}

impl Families {
    pub fn add(&mut self, entry: &Entry<'_>, sources: Sources<'_>) -> anyhow::Result<()> {
        let group = entry.choice(Column::Group, GROUPS)?;
        let phase = entry.choice(Column::Phase, PHASES)?;
        ensure!(!entry.family.is_empty(), "the family is blank; name the family on every row");
        let index = self.names.of(entry.family)? as usize;
        if index == self.families.len() {
            let name = entry.cell(Column::Family).text().into_owned();
            self.families.push(FamilyAnswers { name, group, phases: Default::default(), first: entry.spot });
        }
        let family = &mut self.families[index];
        ensure!(
            family.group == group,
            "the family {:?} is in both groups: {} here, and {} at {}; put it in one",
            excerpt(&family.name, 60),
            GROUPS[group],
            GROUPS[family.group],
            sources.location(family.first)
        );
        let phase = &mut family.phases[phase];
        phase.rows += 1;
        match entry.marks[0] {
            Mark::Value(value) => {
                ensure!(
                    *self.weight.get_or_insert(entry.weight) == entry.weight,
                    "`did` weighs every answer the same, and cannot use the rows' `weight`; remove that column"
                );
                phase.scored = phase.scored + Tally { correct: value as u64, total: 1 };
            }
            Mark::Unscorable => phase.unscorable += 1,
            Mark::Inapplicable => {}
        }
        Ok(())
    }

    /// `None` if unscorable answers leave a group with no family.
    pub fn measure(&self, spec: &Spec, sources: Sources<'_>, out: &Path) -> anyhow::Result<Option<Measured>> {
        check_design(&self.families, sources)?;
        let group = |group| self.families.iter().filter(|f| f.group == group).map(FamilyAnswers::tallies).collect();
        Trial::new(group(0), group(1)).map(|trial| report(spec, &trial, &self.families, out)).transpose()
    }
}

fn report(spec: &Spec, trial: &Trial, families: &[FamilyAnswers], out: &Path) -> anyhow::Result<Measured> {
    let is_bootstrap = spec.interval == Some(IntervalMethod::Bootstrap);
    let (method, interval) = match (is_bootstrap, trial.is_balanced()) {
        (true, _) => (Method::Bootstrap, trial.bootstrap(spec.seed)),
        (false, true) => (Method::T, trial.welch()),
        (false, false) => (Method::Cr2, trial.welch()),
    };
    let has_own = !is_bootstrap && trial.score().is_some();
    let score_interval = has_own.then(|| trial.score_interval()).map(|interval| ScoreInterval {
        score_low: interval.map(|interval| interval.low),
        score_high: interval.map(|interval| interval.high),
    });
    let [treated, control] = trial.cells();
    let cells = CELLS.into_iter().zip([treated.pre, treated.post, control.pre, control.post]);

    let mut notes = cautions(trial, families, method, interval);
    let mut families: Vec<&FamilyAnswers> = families.iter().collect();
    families.sort_unstable_by_key(|&family| (family.group, &family.name));
    let families: Vec<FamilyChange> = families.into_iter().map(family_change).collect();
    if families.len() > MOST_LISTED {
        write_families(&families, &out.join(FAMILIES_FILE))?;
        notes.push(format!("all {} families are in {FAMILIES_FILE}", families.len()));
    }
    let mean = |tally: Tally| CellMean { mean: tally.rate(), correct: tally.correct, scored: tally.total };
    let details = Details::Did {
        interval: method,
        cells: cells.clone().map(|(name, tally)| (name.to_owned(), mean(tally))).collect(),
        families: families.into_iter().take(MOST_LISTED).collect(),
        score_low: score_interval.and_then(|interval| interval.score_low),
        score_high: score_interval.and_then(|interval| interval.score_high),
        bootstrap: is_bootstrap.then(|| Bootstrap { seed: spec.seed, resamples: trial.resamples() }),
    };
    let headline = Headline {
        statistic: Statistic::Did,
        score: trial.score(),
        estimate: Some(trial.estimate()),
        low: interval.map(|interval| interval.low),
        high: interval.map(|interval| interval.high),
        baseline: treated.pre.rate(),
        score_interval,
    };
    let figures = cells.map(|(name, tally)| (name.to_owned(), tally.rate())).collect();
    Ok(Measured { headline, summary: summary(trial, interval), figures, details, notes })
}

fn check_design(families: &[FamilyAnswers], sources: Sources<'_>) -> anyhow::Result<()> {
    let lopsided = families.iter().filter(|family| family.phases.iter().any(|phase| phase.rows == 0));
    // A misspelt name leaves two such families, and the one in the new rows is the likelier fault.
    if let Some(family) = lopsided.min_by_key(|family| (family.first.part == Part::Baseline, family.first.line)) {
        let missing = usize::from(family.phases[1].rows == 0);
        bail!(
            "{}: the family {:?} is in only one phase: it has {} rows and no {} rows; add them{}, or fix its name",
            sources.location(family.first),
            excerpt(&family.name, 60),
            PHASES[1 - missing],
            PHASES[missing],
            if missing == 0 { " (`baseline` can name the pretest)" } else { "" }
        );
    }
    if let Some(first) = families.first() {
        ensure!(
            families.iter().any(|family| family.group != first.group),
            "{}: this family and every other is {}; `did` needs {} families too",
            sources.location(first.first),
            GROUPS[first.group],
            GROUPS[1 - first.group]
        );
    }
    Ok(())
}

fn cautions(trial: &Trial, families: &[FamilyAnswers], method: Method, interval: Option<Interval>) -> Vec<String> {
    let mut notes = Vec::new();
    if trial.score().is_none() {
        notes.push("no score: the treated pretest is 100%, which leaves no room to improve".to_owned());
    }
    match interval {
        None => notes.push("no interval: it takes at least 2 families in each group".to_owned()),
        Some(Interval { low, high }) if high - low < 1e-12 => {
            notes.push("the interval has no width, as the families of each group all changed alike".to_owned());
        }
        Some(_) if method == Method::Bootstrap && families.len() < FEWEST_TO_RESAMPLE => {
            notes.push("with so few families the bootstrap's interval is too narrow".to_owned());
        }
        Some(_) if method != Method::Bootstrap && trial.score().is_some() && trial.score_interval().is_none() => {
            notes.push("the score has no interval: the treated pretest may truly be 100%".to_owned());
        }
        Some(_) => {}
    }
    if method != Method::Bootstrap {
        notes.extend(trial.caution().map(|caution| caution_in_words(caution, "a clear effect in a treated family")));
    }
    let left_out = families.iter().filter(|family| family.tallies().change().is_none());
    let mut names: Vec<&str> = left_out.map(|family| family.name.as_str()).collect();
    names.sort_unstable();
    if !names.is_empty() {
        notes.push(format!("left out for having no scorable answer in a phase: {}", excerpt(&names.join(", "), 200)));
    }
    notes
}

fn summary(trial: &Trial, interval: Option<Interval>) -> String {
    let cell =
        |tally: Tally| format!("{:.0}% ({}/{})", 100.0 * tally.rate().unwrap_or(0.0), tally.correct, tally.total);
    let [treated, control] = trial.cells().map(|group| format!("{} to {}", cell(group.pre), cell(group.post)));
    let score = trial.score().map(|score| format!("score {score:.1}: ")).unwrap_or_default();
    let interval =
        interval.map(|Interval { low, high }| format!(" (95% interval {:+.1} to {:+.1})", 100.0 * low, 100.0 * high));
    format!(
        "{score}difference in differences {:+.1} points{}; treated {treated}, controls {control}",
        100.0 * trial.estimate(),
        interval.unwrap_or_default()
    )
}

fn family_change(family: &FamilyAnswers) -> FamilyChange {
    let tallies = family.tallies();
    let [pre, post] = family.phases;
    FamilyChange {
        family: family.name.clone(),
        group: GROUPS[family.group].to_owned(),
        pre: tallies.pre.rate(),
        post: tallies.post.rate(),
        change: tallies.change(),
        pre_scored: tallies.pre.total,
        post_scored: tallies.post.total,
        unscorable: pre.unscorable + post.unscorable,
    }
}

/// In the order of [`FAMILY_KEYS`].
fn family_cells(family: &FamilyChange) -> [Cell<'_>; 8] {
    let fraction = |value: Option<f64>| value.map_or(Cell::Null, Cell::Real);
    let count = |count: u64| Cell::Integer(count.cast_signed());
    [
        Cell::Text(&family.family),
        Cell::Text(&family.group),
        fraction(family.pre),
        fraction(family.post),
        fraction(family.change),
        count(family.pre_scored),
        count(family.post_scored),
        count(family.unscorable),
    ]
}

fn write_families(families: &[FamilyChange], path: &Path) -> anyhow::Result<()> {
    durable::write_with(path, durable::PRIVATE, |file| {
        let mut writer = CsvWriter::new(file, FAMILY_KEYS)?;
        families.iter().try_for_each(|family| writer.write(family_cells(family)))?;
        writer.finish().map(drop)
    })
}
