//! Rows set aside in a nameless file, from which the few that are listed or judged are fetched once counting
//! has chosen them. Nearly all are never read again, so cells are copied as they are, without any escaping.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use anyhow::Context;

use super::chance::{ID, SEVERITY, WHY};
use super::figures::{Case, Family};
use crate::rows::{Cell, Header, Row};

const BUFFER_BYTES: usize = 256 << 10;

/// A record is its row's ordinal, its length, and for each cell a tag and a value.
pub struct Spool {
    file: BufWriter<File>,
    record: Vec<u8>,
}

impl Spool {
    pub fn new(folder: &Path) -> std::io::Result<Self> {
        Ok(Self { file: BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile_in(folder)?), record: Vec::new() })
    }

    pub fn add(&mut self, ordinal: u32, row: &Row<'_>) -> anyhow::Result<()> {
        self.record.clear();
        for (_, cell) in row.cells() {
            let (tag, word, text) = match cell {
                Cell::Null => (b'n', 0, ""),
                Cell::Bool(value) => (b'b', value.into(), ""),
                Cell::Integer(number) => (b'i', number.cast_unsigned(), ""),
                Cell::Real(number) => (b'r', number.to_bits(), ""),
                Cell::Text(text) => (b't', text.len() as u64, text),
            };
            self.record.push(tag);
            self.record.extend_from_slice(&word.to_le_bytes());
            self.record.extend_from_slice(text.as_bytes());
        }
        self.file.write_all([ordinal, self.record.len().try_into()?].map(u32::to_le_bytes).as_flattened())?;
        Ok(self.file.write_all(&self.record)?)
    }

    /// Gives each family's listed and sampled cases their text.
    pub fn fill_in(mut self, header: &Header, families: &mut [Family]) -> anyhow::Result<()> {
        let mut wanted: BTreeMap<u32, Vec<&mut Case>> = BTreeMap::new();
        for case in families.iter_mut().flat_map(|family| family.latest_repeats.iter_mut().chain(&mut family.sample)) {
            wanted.entry(case.ordinal).or_default().push(case);
        }
        let mut file = BufReader::with_capacity(BUFFER_BYTES, self.file.into_inner()?);
        file.rewind()?;
        for (ordinal, cases) in wanted {
            find(&mut file, ordinal, &mut self.record)?;
            let cells = cells(&self.record).context("a record is damaged")?;
            let text =
                |column| header.position(column).and_then(|at| cells.get(at)).map(|cell| cell.text().into_owned());
            let shown = header.names().iter().zip(&cells);
            for case in cases {
                case.id = text(ID).unwrap_or_default();
                case.severity = text(SEVERITY).unwrap_or_default();
                case.why = text(WHY).unwrap_or_default();
                case.row = shown.clone().map(|(name, cell)| (name.clone(), cell.json())).collect();
            }
        }
        Ok(())
    }
}

fn find(file: &mut BufReader<File>, wanted: u32, record: &mut Vec<u8>) -> std::io::Result<()> {
    loop {
        let mut head = [[0; 4]; 2];
        file.read_exact(head.as_flattened_mut())?;
        let [ordinal, length] = head.map(u32::from_le_bytes);
        if ordinal == wanted {
            record.resize(length as usize, 0);
            return file.read_exact(record);
        }
        file.seek_relative(length.into())?;
    }
}

fn cells(mut record: &[u8]) -> Option<Vec<Cell<'_>>> {
    let mut cells = Vec::new();
    while let Some((tag, rest)) = record.split_first() {
        let (word, rest) = rest.split_first_chunk()?;
        let word = u64::from_le_bytes(*word);
        let (text, rest) = rest.split_at_checked(if *tag == b't' { word.try_into().ok()? } else { 0 })?;
        cells.push(match tag {
            b'b' => Cell::Bool(word != 0),
            b'i' => Cell::Integer(word.cast_signed()),
            b'r' => Cell::Real(f64::from_bits(word)),
            b't' => Cell::Text(str::from_utf8(text).ok()?),
            _ => Cell::Null,
        });
        record = rest;
    }
    Some(cells)
}
