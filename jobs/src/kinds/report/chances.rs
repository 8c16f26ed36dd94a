//! Reading a report's rows in one pass. Each is checked, and shrinks to 40 bytes that are enough to count it.

use std::io::Write;

use anyhow::{Context, bail, ensure};
use indexmap::IndexSet;
use jiff::tz::TimeZone;
use lantern_base::text::excerpt;

use super::chance::{AT, COLUMNS, Chance, FAMILY, ID, Outcome, RESULT, SEVERITY, VERIFIER, WORD_CHARS};
use super::kept::Kept;
use super::spool::Spool;
use super::{Setting, Spec};
use crate::period::Period;
use crate::rows::{self, Cell, Header, Row, Source};

const MOST_CHANCES: usize = 25_000_000;
const MOST_FAMILIES: usize = 2000;
const FAMILY_BYTES: usize = 1000;
const MOST_WORDS: usize = 20_000;
const ROWS_BETWEEN_CHECKS: u32 = 1024;
/// The first two of [`Chances::words`].
pub const NO_WORD: u16 = 0;
pub const OTHER_WORD: u16 = 1;

pub struct Chances {
    pub all: Vec<Chance>,
    pub families: IndexSet<String>,
    /// The severities and the verifier's outcomes.
    pub words: IndexSet<String>,
    seed: u64,
}

/// The rows of the period and of the one before it. The period's own are also written to `chances.csv`.
pub fn read(spec: &Spec, setting: &Setting<'_>, for_a_judge: bool) -> anyhow::Result<(Chances, Spool, Header)> {
    let file;
    let source = match &spec.chances {
        Some(text) => Source::Query { connection: setting.database, text, period: setting.period },
        None => {
            file = rows::written_in(setting.out)?;
            Source::File(&file)
        }
    };
    let cannot_write = || format!("cannot write in {}", setting.out.display());
    let mut kept = Kept::new(setting.out).with_context(cannot_write)?;
    let mut spool = Spool::new(setting.out).with_context(cannot_write)?;
    let scanned = scan(source, spec, setting, Some(setting.period), |row, chance| {
        if chance.outcome == Outcome::Repeat || (for_a_judge && chance.outcome == Outcome::Clean) {
            spool.add(chance.ordinal, row).with_context(cannot_write)?;
        }
        kept.add(row, chance.at_seconds).with_context(cannot_write)
    });
    let (chances, header) = scanned.context("the chances cannot be counted")?;
    kept.finish(&header)?;
    Ok((chances, spool, header))
}

/// Runs the query again, for the previous period alone.
pub fn read_previous(text: &str, spec: &Spec, setting: &Setting<'_>) -> anyhow::Result<Chances> {
    let source = Source::Query { connection: setting.database, text, period: setting.previous };
    scan(source, spec, setting, None, |_, _| Ok(())).map(|(chances, _)| chances)
}

fn scan(
    source: Source<'_>,
    spec: &Spec,
    setting: &Setting<'_>,
    period: Option<Period>,
    mut keep: impl FnMut(&Row<'_>, &Chance) -> anyhow::Result<()>,
) -> anyhow::Result<(Chances, Header)> {
    let words = [String::new(), "other values".to_owned()].into();
    let mut chances = Chances { all: Vec::new(), families: IndexSet::new(), words, seed: spec.seed };
    let mut rows_read = 0u32;
    let mut hashed = Vec::new();
    let header = rows::read(source, COLUMNS, |row| {
        let ordinal = rows_read;
        rows_read = rows_read.checked_add(1).context("there are too many rows; select only those of the period")?;
        if ordinal.is_multiple_of(ROWS_BETWEEN_CHECKS) {
            setting.stop.check()?;
        }
        let id = row.get(ID);
        let family = row.get(FAMILY).text();
        ensure!(!id.is_blank(), "its `id` is blank; every row needs one, so that it counts once");
        let named = || format!("id {:?}", excerpt(&id.text(), WORD_CHARS));
        let (at_seconds, outcome) = check(row, &family, &setting.store_zone).with_context(named)?;
        let is_previous = !period.is_some_and(|period| period.contains(at_seconds));
        if is_previous && !setting.previous.contains(at_seconds) {
            return Ok(());
        }
        ensure!(chances.all.len() < MOST_CHANCES, "there are over {MOST_CHANCES} rows; use a shorter `period`");
        let is_repeat = outcome == Outcome::Repeat;
        let chance = Chance {
            key: chances.key(&family, id, &mut hashed)?,
            at_seconds,
            ordinal,
            severity_number: if is_repeat { row.get(SEVERITY).text().parse().unwrap_or(f32::NAN) } else { f32::NAN },
            family: chances.family(&family).with_context(named)?,
            severity: if is_repeat { chances.word(row.get(SEVERITY)) } else { NO_WORD },
            verifier: chances.word(row.get(VERIFIER)),
            outcome,
            is_previous,
        };
        chances.all.push(chance);
        if is_previous { Ok(()) } else { keep(row, &chance) }
    })?;
    Ok((chances, header))
}

fn check(row: &Row<'_>, family: &str, zone: &TimeZone) -> anyhow::Result<(f64, Outcome)> {
    ensure!(!family.is_empty(), "its `family` is blank; give it one, or leave the row out");
    let at = match row.get(AT) {
        Cell::Bool(value) => bail!("its `at` is {value}, which is not a time"),
        Cell::Text(text) => lantern_base::instant::of_text(text, zone).context("its `at`")?,
        cell => lantern_base::instant::of_value(cell.sql(), zone).context("its `at`")?,
    };
    Ok((at.context("its `at` is blank; give it a time, or leave the row out")?, Outcome::of(row.get(RESULT))?))
}

impl Chances {
    fn key(&self, family: &str, id: Cell<'_>, hashed: &mut Vec<u8>) -> std::io::Result<[u8; 16]> {
        hashed.clear();
        // No text holds the byte 0xFF, so the family cannot run into the id.
        for part in [&self.seed.to_le_bytes(), family.as_bytes(), &[0xFF]] {
            hashed.extend_from_slice(part);
        }
        match id {
            Cell::Integer(number) => write!(hashed, "{number}")?,
            other => hashed.extend_from_slice(other.text().as_bytes()),
        }
        let hash = blake3::hash(hashed);
        Ok(std::array::from_fn(|index| hash.as_bytes()[index]))
    }

    fn family(&mut self, name: &str) -> anyhow::Result<u16> {
        if let Some(index) = self.families.get_index_of(name) {
            return Ok(index as u16);
        }
        let remedy = "check that `family` is the right column";
        ensure!(self.families.len() < MOST_FAMILIES, "there are over {MOST_FAMILIES} families; {remedy}");
        ensure!(name.len() <= FAMILY_BYTES, "its family's name is over {FAMILY_BYTES} bytes long; {remedy}");
        Ok(self.families.insert_full(name.to_owned()).0 as u16)
    }

    fn word(&mut self, cell: Cell<'_>) -> u16 {
        let text = cell.text();
        if text.is_empty() {
            return NO_WORD;
        }
        let text = if text.len() > WORD_CHARS { excerpt(&text, WORD_CHARS).into() } else { text };
        match self.words.get_index_of(&*text) {
            Some(index) => index as u16,
            None if self.words.len() < MOST_WORDS => self.words.insert_full(text.into_owned()).0 as u16,
            None => OTHER_WORD,
        }
    }
}
