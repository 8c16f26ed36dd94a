//! Joining the rows of an experiment's calls into one file, each marked with its arm and repeat.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::Serializer;

use super::{ArmRun, Spec};
use crate::kinds::readout;
use crate::rows::{self, Cell, Columns, Row, Source};

const MARKS: [&str; 2] = ["arm", "repeat"];

pub struct Joined {
    path: PathBuf,
    file: BufWriter<File>,
}

impl Joined {
    pub fn path_in(out: &Path) -> PathBuf {
        out.join("rows.jsonl")
    }

    pub fn create(out: &Path) -> anyhow::Result<Self> {
        let path = Self::path_in(out);
        let file = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path, file: BufWriter::new(file) })
    }

    /// Adds the rows that a call left in `folder`, and counts them.
    pub fn add(&mut self, spec: &Spec, call: &ArmRun, folder: &Path) -> anyhow::Result<u64> {
        let written = rows::written_in(folder)?;
        // A missing column is found now, before the other calls have spent their questions.
        let scored = if spec.readout.is_judged() { Vec::new() } else { spec.readout.metric_names() };
        let required = [vec!["item"], scored].concat();
        let mut count = 0;
        let read = rows::read(Source::File(&written), Columns { required: &required, optional: &MARKS }, |row| {
            self.write(call, row, required.len())?;
            count += 1;
            Ok(())
        });
        if let Err(error) = read
            && !readout::stopped_mid_row(&spec.readout, count, &error)
        {
            return Err(error);
        }
        self.file.flush().with_context(|| format!("cannot write {}", self.path.display()))?;
        Ok(count)
    }

    /// `marks_at` is where the program's own `arm` and `repeat`, if it has them, are among the columns asked for.
    fn write(&mut self, call: &ArmRun, row: &Row<'_>, marks_at: usize) -> anyhow::Result<()> {
        let arm = row.get(marks_at).text();
        let repeat = row.get(marks_at + 1).text();
        let fits = arm.is_empty() || arm.eq_ignore_ascii_case(call.arm.as_str()) || arm == call.value;
        ensure!(fits, "its `arm` is not {}; write only this call's rows", call.arm.as_str());
        let fits = repeat.is_empty() || repeat.parse() == Ok(f64::from(call.repeat));
        ensure!(fits, "its `repeat` is not {}; write only this call's rows", call.repeat);
        let own = [marks_at, marks_at + 1].map(|wanted| row.header().position(wanted));
        let others = row.cells().enumerate().filter(|(position, _)| !own.contains(&Some(*position)));
        let marks = MARKS.into_iter().zip([Cell::Text(call.arm.as_str()), Cell::Integer(call.repeat.into())]);
        serde_json::Serializer::new(&mut self.file).collect_map(marks.chain(others.map(|(_, cell)| cell)))?;
        Ok(self.file.write_all(b"\n")?)
    }
}
