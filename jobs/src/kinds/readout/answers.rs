//! Counting a readout's answers as they are read, by family and phase.

use std::collections::HashMap;

use anyhow::{anyhow, ensure};
use lantern_base::text::excerpt;

use crate::headline::Statistic;
use crate::rows::{Cell, Columns, Location, Row, Source};
use crate::stats::{Family, Tally};

/// Each statistic requires the first few of these, so a column has the same index in all.
const COLUMNS: [&str; 5] = ["correct", "family", "phase", "group", "item"];
const CORRECT: usize = 0;
const FAMILY: usize = 1;
const PHASE: usize = 2;
const GROUP: usize = 3;
const ITEM: usize = 4;

pub const GROUPS: [&str; 2] = ["treated", "control"];
pub const PHASES: [&str; 2] = ["pre", "post"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Baseline,
    /// The rows from `run` or `sql`.
    Run,
}

/// Where a row is, in a form small enough to keep for each one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spot {
    pub part: Part,
    pub line: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Count {
    pub scored: Tally,
    pub unscorable: u64,
}

impl Count {
    pub fn rows(self) -> u64 {
        self.scored.total + self.unscorable
    }

    fn add(&mut self, answer: Option<bool>) {
        match answer {
            Some(correct) => self.scored = self.scored + Tally { correct: correct.into(), total: 1 },
            None => self.unscorable += 1,
        }
    }
}

pub struct FamilyAnswers {
    pub name: String,
    /// An index into [`GROUPS`].
    pub group: usize,
    /// In the order of [`PHASES`].
    pub phases: [Count; 2],
    pub first: Spot,
}

impl FamilyAnswers {
    pub fn tallies(&self) -> Family {
        Family { pre: self.phases[0].scored, post: self.phases[1].scored }
    }
}

/// The sources of the rows, for naming a [`Spot`].
#[derive(Debug, Clone, Copy)]
pub struct Sources<'a> {
    pub baseline: Option<Source<'a>>,
    pub run: Option<Source<'a>>,
}

impl Sources<'_> {
    pub fn location(&self, Spot { part, line }: Spot) -> Location {
        let source = if part == Part::Baseline { self.baseline } else { self.run };
        source.map_or(Location { file: None, line }, |source| source.location(line))
    }
}

pub struct Answers<'a> {
    statistic: Statistic,
    pub sources: Sources<'a>,
    pub baseline: Count,
    pub run: Count,
    /// In the order of their first rows. Only `did` has them.
    pub families: Vec<FamilyAnswers>,
    by_name: HashMap<Box<str>, usize>,
    first_unscorable: Option<Spot>,
    /// A digest of each row's family, phase and item, which takes the same room however long they are.
    identities: Vec<([u64; 2], Spot)>,
    identity: String,
}

impl<'a> Answers<'a> {
    pub fn new(statistic: Statistic, sources: Sources<'a>) -> Self {
        Self {
            statistic,
            sources,
            baseline: Count::default(),
            run: Count::default(),
            families: Vec::new(),
            by_name: HashMap::new(),
            first_unscorable: None,
            identities: Vec::new(),
            identity: String::new(),
        }
    }

    pub fn columns(&self) -> Columns<'static> {
        let (required, optional) = COLUMNS.split_at(match self.statistic {
            Statistic::External => 0,
            Statistic::Rate => CORRECT + 1,
            Statistic::Did => GROUP + 1,
        });
        Columns { required, optional }
    }

    pub fn read_baseline(&mut self) -> anyhow::Result<()> {
        let Some(source) = self.sources.baseline else { return Ok(()) };
        crate::rows::read(source, self.columns(), |row| self.add(Part::Baseline, row)).map(drop)
    }

    pub fn add(&mut self, part: Part, row: &Row<'_>) -> anyhow::Result<()> {
        let spot = Spot { part, line: row.line() };
        let answer = match self.statistic {
            // Only the scorer knows what its answers mean. Here they are just counted.
            Statistic::External if row.header().position(CORRECT).is_none() => Some(false),
            Statistic::External => answer(row.get(CORRECT)).unwrap_or(Some(false)),
            Statistic::Rate | Statistic::Did => answer(row.get(CORRECT))?,
        };
        self.identity.clear();
        push_lower_case(&mut self.identity, &row.get(FAMILY).text());
        if self.statistic == Statistic::Did {
            let group = choice("group", GROUPS, row.get(GROUP))?;
            let phase = choice("phase", PHASES, row.get(PHASE))?;
            self.family(row, group, spot)?.phases[phase].add(answer);
        }
        if !row.get(ITEM).is_blank() {
            self.identity.push('\0');
            push_lower_case(&mut self.identity, &row.get(PHASE).text());
            self.identity.push('\0');
            self.identity.push_str(&row.get(ITEM).text());
            let digest = blake3::hash(self.identity.as_bytes());
            let words = digest.as_bytes().as_chunks().0;
            self.identities.push(([words[0], words[1]].map(u64::from_le_bytes), spot));
        }
        if answer.is_none() {
            self.first_unscorable.get_or_insert(spot);
        }
        if part == Part::Baseline { &mut self.baseline } else { &mut self.run }.add(answer);
        Ok(())
    }

    /// The family whose name in lower case is all that `self.identity` holds so far.
    fn family(&mut self, row: &Row<'_>, group: usize, spot: Spot) -> anyhow::Result<&mut FamilyAnswers> {
        ensure!(!self.identity.is_empty(), "the family is blank; name the family on every row");
        let index = self.by_name.get(self.identity.as_str()).copied().unwrap_or_else(|| {
            let name = row.get(FAMILY).text().into_owned();
            self.by_name.insert(self.identity.as_str().into(), self.families.len());
            self.families.push(FamilyAnswers { name, group, phases: Default::default(), first: spot });
            self.families.len() - 1
        });
        let family = &mut self.families[index];
        ensure!(
            family.group == group,
            "the family {:?} is in both groups: {} here, and {} at {}; put it in one",
            excerpt(&family.name, 60),
            GROUPS[group],
            GROUPS[family.group],
            self.sources.location(family.first)
        );
        Ok(family)
    }

    pub fn unscorable(&self) -> u64 {
        self.baseline.unscorable + self.run.unscorable
    }

    /// Why the answers cannot count, if rows repeat or too many went unread.
    pub fn flaw(&mut self, max_unscorable: u64) -> Option<String> {
        self.identities.sort_unstable();
        let repeats = self.identities.windows(2).filter(|pair| pair[0].0 == pair[1].0);
        if let Some(pair) = repeats.clone().min_by_key(|pair| pair[1].1) {
            let first = self.sources.location(pair[0].1);
            let again = self.sources.location(pair[1].1);
            let count = repeats.count();
            return Some(format!("repeated rows ({count}): {again} has the same family, phase and item as {first}"));
        }
        if self.unscorable() <= max_unscorable {
            return None;
        }
        let first = self.first_unscorable?;
        Some(format!(
            "{} of {} answers are blank or unscorable, and max_unscorable is {max_unscorable}; the first is at {}",
            self.unscorable(),
            self.baseline.rows() + self.run.rows(),
            self.sources.location(first)
        ))
    }
}

fn push_lower_case(into: &mut String, text: &str) {
    if text.is_ascii() {
        into.extend(text.chars().map(|c| c.to_ascii_lowercase()));
    } else {
        into.extend(text.chars().flat_map(char::to_lowercase));
    }
}

fn choice(column: &str, [first, second]: [&str; 2], cell: Cell<'_>) -> anyhow::Result<usize> {
    let text = cell.text();
    let found = [first, second].iter().position(|known| text.eq_ignore_ascii_case(known));
    found.ok_or_else(|| anyhow!("unknown {column} {:?}; write {first} or {second}", excerpt(&text, 60)))
}

/// `None` is an answer that could not be scored.
fn answer(cell: Cell<'_>) -> anyhow::Result<Option<bool>> {
    const WORDS: [(&[&str], Option<bool>); 3] = [
        (&["1", "true", "yes", "t", "y"], Some(true)),
        (&["0", "false", "no", "f", "n"], Some(false)),
        // The last five are how R, pandas, Python and spreadsheets write a missing value.
        (&["", "unscorable", "na", "n/a", "nan", "null", "none"], None),
    ];
    let text = match cell {
        Cell::Bool(correct) => return Ok(Some(correct)),
        Cell::Integer(number @ (0 | 1)) => return Ok(Some(number == 1)),
        other => other.text(),
    };
    // A column with a blank in it is often saved as 1.0 and 0.0.
    let decimal = text
        .split_once(['.', ','])
        .filter(|(whole, zeros)| matches!(*whole, "0" | "1") && zeros.bytes().all(|digit| digit == b'0'));
    let word = decimal.map_or(&*text, |(whole, _)| whole);
    let found = WORDS.iter().find(|(words, _)| words.iter().any(|known| word.eq_ignore_ascii_case(known)));
    found.map(|(_, answer)| *answer).ok_or_else(|| {
        anyhow!(
            "`correct` is {:?}; write 1/0, true/false or yes/no, or leave it blank if unscorable",
            excerpt(&text, 60)
        )
    })
}
