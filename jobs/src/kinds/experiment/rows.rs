//! Joining the rows of an experiment's calls into one file, each marked with its arm and repeat.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::Serializer;

use super::{ArmRun, Spec};
use crate::kinds::readout::{self, Decimals, Mark};
use crate::rows::{self, Cell, Columns, Row, Source};

const OPTIONAL: [&str; 3] = ["arm", "repeat", "weight"];

pub struct Joined {
    path: PathBuf,
    file: BufWriter<File>,
    unscorable: u64,
}

impl Joined {
    pub fn path_in(out: &Path) -> PathBuf {
        out.join("rows.jsonl")
    }

    pub fn create(out: &Path) -> anyhow::Result<Self> {
        let path = Self::path_in(out);
        let file = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path, file: BufWriter::new(file), unscorable: 0 })
    }

    /// Adds the rows that a call left in `folder`, and counts them. A missing column or a wrong value is found now,
    /// before the other calls have spent their questions.
    pub fn add(&mut self, spec: &Spec, call: &ArmRun, folder: &Path) -> anyhow::Result<u64> {
        let written = rows::written_in(folder)?;
        let metrics = if spec.readout.is_judged() { Vec::new() } else { spec.readout.metric_names() };
        let required = [&metrics[..], &["item"]].concat();
        let mut count = 0;
        let mut decimals = Decimals::default();
        let read = rows::read(Source::File(&written), Columns { required: &required, optional: &OPTIONAL }, |row| {
            self.write(call, row, &metrics, &mut decimals)?;
            count += 1;
            Ok(())
        });
        if let Err(error) = read
            && !readout::stopped_mid_row(&spec.readout, count, &error)
        {
            return Err(error);
        }
        decimals.ensure_clear(Source::File(&written))?;
        self.file.flush().with_context(|| format!("cannot write {}", self.path.display()))?;
        Ok(count)
    }

    /// Why the experiment is void whatever the later calls give, if too many answers have gone unread.
    pub fn flaw(&self, spec: &Spec) -> Option<String> {
        let most = spec.readout.max_unscorable;
        let count = self.unscorable;
        (count > most)
            .then(|| format!("blank or unscorable answers have reached {count}, and max_unscorable is {most}"))
    }

    /// The columns that were asked for are the metrics, `item`, and then [`OPTIONAL`].
    fn write(&mut self, call: &ArmRun, row: &Row<'_>, metrics: &[&str], decimals: &mut Decimals) -> anyhow::Result<()> {
        let [arm, repeat, weight] = [1, 2, 3].map(|after| metrics.len() + after);
        ensure_of_call(call, &row.get(arm).text(), &row.get(repeat).text())?;
        let header = row.header();
        let mut cells: Vec<_> = row.cells().map(Some).collect();
        let mut is_unscorable = false;
        for (wanted, name) in metrics.iter().copied().enumerate().chain([(weight, "weight")]) {
            let Some(position) = header.position(wanted) else { continue };
            match (readout::any_number(name, row.get(wanted), header.delimiter)?, &mut cells[position]) {
                (Mark::Unscorable, _) => is_unscorable |= wanted != weight,
                // Only this file's delimiter tells what a comma in a number means.
                (Mark::Value(number), Some((_, cell))) if cell.text().contains(',') => *cell = Cell::Real(number),
                _ => {}
            }
            decimals.note(row, name, row.get(wanted));
        }
        self.unscorable += u64::from(is_unscorable);
        for position in [arm, repeat].into_iter().filter_map(|wanted| header.position(wanted)) {
            cells[position] = None;
        }
        let marks = [("arm", Cell::Text(call.arm.as_str())), ("repeat", Cell::Integer(call.repeat.into()))];
        serde_json::Serializer::new(&mut self.file)
            .collect_map(marks.into_iter().chain(cells.into_iter().flatten()))?;
        Ok(self.file.write_all(b"\n")?)
    }
}

/// A program need not write `arm` and `repeat`. If it does, they must be the call's.
fn ensure_of_call(call: &ArmRun, arm: &str, repeat: &str) -> anyhow::Result<()> {
    let fits = arm.is_empty() || arm.eq_ignore_ascii_case(call.arm.as_str()) || arm == call.value;
    ensure!(fits, "its `arm` is not {}; write only this call's rows", call.arm.as_str());
    let fits = repeat.is_empty() || repeat.parse() == Ok(f64::from(call.repeat));
    ensure!(fits, "its `repeat` is not {}; write only this call's rows", call.repeat);
    Ok(())
}
