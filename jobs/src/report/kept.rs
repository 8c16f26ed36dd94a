//! The period's rows on disk: `chances.csv` for the operator, and a spool from which the few rows that are
//! listed or judged are fetched once counting has chosen them.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::Serializer;
use tempfile::NamedTempFile;

use super::chances::{AT, COLUMNS, Chance, ID, Outcome, RESULT, SEVERITY, VERIFIER, WHY};
use super::figures::{Case, Family, time_of};
use crate::durable;
use crate::rows::{Cell, CsvWriter, Row};

pub const FILE_NAME: &str = "chances.csv";
const BUFFER_BYTES: usize = 256 << 10;
const KNOWN_COLUMNS: usize = WHY + 1;
/// Each of these gives the recorded result away.
const HIDDEN_FROM_THE_JUDGE: [usize; 3] = [RESULT, VERIFIER, WHY];

pub struct Keeper {
    path: PathBuf,
    unfinished: NamedTempFile,
    /// Made at the first row, which shows where the operator's own columns are.
    table: Option<(CsvWriter<BufWriter<File>>, Vec<usize>)>,
    spool: BufWriter<File>,
    for_a_judge: bool,
    at_text: String,
}

pub struct Kept(File);

impl Keeper {
    pub fn new(out: &Path, for_a_judge: bool) -> anyhow::Result<Self> {
        let cannot = || format!("cannot write in {}", out.display());
        Ok(Self {
            path: out.join(FILE_NAME),
            unfinished: tempfile::Builder::new()
                .prefix(durable::TEMPORARY_PREFIX)
                .tempfile_in(out)
                .with_context(cannot)?,
            table: None,
            spool: BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile_in(out).with_context(cannot)?),
            for_a_judge,
            at_text: String::new(),
        })
    }

    pub fn keep(&mut self, row: &Row<'_>, chance: &Chance) -> anyhow::Result<()> {
        let kept = self.write_to_table(row, chance).and_then(|()| self.write_to_spool(row, chance));
        kept.with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn finish(mut self) -> anyhow::Result<Kept> {
        let path = self.path.clone();
        let finish = || -> anyhow::Result<Kept> {
            let table = self.table.take().map_or_else(|| self.start_table(&[]), |(table, _)| Ok(table))?;
            table.finish()?.into_inner()?.sync_all()?;
            self.unfinished.persist(&self.path)?;
            Ok(Kept(self.spool.into_inner()?))
        };
        finish().with_context(|| format!("cannot write {}", path.display()))
    }

    fn start_table(&self, own_names: &[&str]) -> anyhow::Result<CsvWriter<BufWriter<File>>> {
        let file = BufWriter::with_capacity(BUFFER_BYTES, self.unfinished.as_file().try_clone()?);
        CsvWriter::new(file, [COLUMNS.required, COLUMNS.optional, own_names].concat())
    }

    fn write_to_table(&mut self, row: &Row<'_>, chance: &Chance) -> anyhow::Result<()> {
        let (table, own) = match &mut self.table {
            Some(table) => table,
            None => {
                let (header, names) = (row.header(), row.header().names());
                let is_own =
                    |position: &usize| (0..KNOWN_COLUMNS).all(|known| header.position(known) != Some(*position));
                let own: Vec<usize> = (0..names.len()).filter(is_own).collect();
                let table =
                    self.start_table(&own.iter().map(|position| names[*position].as_str()).collect::<Vec<_>>())?;
                self.table.insert((table, own))
            }
        };
        self.at_text.clear();
        write!(self.at_text, "{}", time_of(chance.at_seconds))?;
        let known =
            (0..KNOWN_COLUMNS).map(|column| if column == AT { Cell::Text(&self.at_text) } else { row.get(column) });
        let own = row.cells().enumerate().filter(|(position, _)| own.contains(position)).map(|(_, (_, cell))| cell);
        table.write(known.chain(own))
    }

    /// One line: the ordinal, what a listing shows, and what the judge sees, with tabs between.
    fn write_to_spool(&mut self, row: &Row<'_>, chance: &Chance) -> anyhow::Result<()> {
        if chance.outcome != Outcome::Repeat && !(self.for_a_judge && chance.outcome == Outcome::Clean) {
            return Ok(());
        }
        write!(self.spool, "{}\t", chance.ordinal)?;
        serde_json::to_writer(&mut self.spool, &[ID, SEVERITY, WHY].map(|column| row.get(column).text()))?;
        self.spool.write_all(b"\t")?;
        let hidden = HIDDEN_FROM_THE_JUDGE.map(|column| row.header().position(column));
        let shown =
            row.cells().enumerate().filter(|(position, _)| self.for_a_judge && !hidden.contains(&Some(*position)));
        serde_json::Serializer::new(&mut self.spool).collect_map(shown.map(|(_, cell)| cell))?;
        Ok(self.spool.write_all(b"\n")?)
    }
}

impl Kept {
    /// Gives each family's listed and sampled cases their text.
    pub fn fill_in(mut self, families: &mut [Family]) -> anyhow::Result<()> {
        let mut wanted: BTreeMap<u32, Vec<&mut Case>> = BTreeMap::new();
        for case in families.iter_mut().flat_map(|family| family.latest_repeats.iter_mut().chain(&mut family.sample)) {
            wanted.entry(case.ordinal).or_default().push(case);
        }
        self.0.rewind()?;
        let (mut spool, mut line) = (BufReader::with_capacity(BUFFER_BYTES, self.0), String::new());
        for (ordinal, cases) in wanted {
            let start = format!("{ordinal}\t");
            while !line.starts_with(&start) {
                line.clear();
                anyhow::ensure!(spool.read_line(&mut line)? > 0, "the spool of rows ends too soon");
            }
            let (listed, shown) = line[start.len()..].split_once('\t').context("the spool of rows is damaged")?;
            for case in cases {
                (case.id, case.severity, case.why) = serde_json::from_str(listed)?;
                case.for_the_judge = serde_json::from_str(shown)?;
            }
        }
        Ok(())
    }
}
