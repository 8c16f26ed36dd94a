//! Reading CSV, with commas, semicolons, tabs or bars between the cells.

use std::io::BufRead;

use anyhow::{Context, ensure};

use super::decode::Input;
use super::row::{Record, Slot};
use super::{Cell, Columns, Header, Row, Source, Visit, layout};

const NOT_UTF8: &str = "this line is not UTF-8; save the file as UTF-8 (in Excel, \"CSV UTF-8\")";

pub fn read(source: Source<'_>, mut input: Input, columns: Columns<'_>, visit: Visit<'_>) -> anyhow::Result<Header> {
    let mut header = Header::new(columns);
    let found = layout::find(input.start(), columns).unwrap_or(layout::Layout { delimiter: b',', offset: 0 });
    header.delimiter = Some(found.delimiter);
    let lines_above = line_ends(&input.start()[..found.offset]);
    input.consume(found.offset);
    let parser = layout::reader(found.delimiter, input);
    let mut lines = Lines { parser, raw: csv::ByteRecord::new(), lines_above, line: 0 };
    let mut record = Record::default();
    let mut names: Vec<String> = Vec::new();
    let mut read_all = || {
        while lines.next(&mut record)? {
            if is_filler(&lines.raw, &record, &names) {
                continue;
            }
            let extent = record.slots.iter().rposition(|slot| matches!(slot, Slot::Text(_))).map_or(0, |last| last + 1);
            if names.is_empty() {
                names = (0..extent).map(|position| record.cell(position).to_string()).collect();
                names.iter().try_for_each(|name| header.add(name).map(drop))?;
                header.require(|_| true)?;
                continue;
            }
            ensure!(
                extent <= names.len(),
                "this row has {extent} cells and the header has {}; name every column, and quote a value that holds {:?}",
                names.len(),
                char::from(found.delimiter)
            );
            visit(&Row { header: &header, record: &record, line: lines.line })?;
        }
        Ok(())
    };
    read_all().with_context(|| source.location(lines.line))?;
    Ok(header)
}

/// A blank row, a remark, or the header again where two files were joined.
fn is_filler(raw: &csv::ByteRecord, record: &Record, names: &[String]) -> bool {
    if record.slots.iter().all(|slot| !matches!(slot, Slot::Text(_))) {
        // In a table of one column, `""` is how a blank value is told from a blank line.
        return !(names.len() == 1 && raw.len() == 1 && raw.as_slice().is_empty());
    }
    let repeats = |(position, name): (usize, &String)| record.cell(position) == Cell::Text(name);
    let is_remark = raw.len() == 1 && layout::is_remark(raw.as_slice()) && (names.len() != 1 || &raw[0] == b"```");
    is_remark || (!names.is_empty() && names.iter().enumerate().all(repeats))
}

struct Lines {
    parser: csv::Reader<Input>,
    raw: csv::ByteRecord,
    lines_above: u64,
    /// Where the latest row starts.
    line: u64,
}

impl Lines {
    fn next(&mut self, record: &mut Record) -> anyhow::Result<bool> {
        self.parser.get_mut().begin_row();
        self.line = self.lines_above + self.parser.position().line();
        if !self.parser.read_byte_record(&mut self.raw)? {
            return Ok(false);
        }
        // Every line has an end, so only an open quote makes the parser look past the last one.
        let unclosed = self.parser.get_ref().is_exhausted();
        // The parser's own position for a row is that of the blank lines before it.
        let last_line = self.lines_above + self.parser.position().line() - u64::from(!unclosed);
        if last_line > self.line {
            self.line = last_line - line_ends(self.raw.as_slice());
        }
        ensure!(!unclosed, "a quote opens in this row and is never closed; close it, or double it to keep it as text");

        record.clear();
        record.text.push_str(str::from_utf8(self.raw.as_slice()).ok().context(NOT_UTF8)?);
        let mut start = 0;
        for cell in &self.raw {
            let value = layout::value(record.text.get(start..start + cell.len()).context(NOT_UTF8)?);
            let offset = value.as_ptr().addr() - record.text.as_ptr().addr();
            let slot =
                if value.is_empty() { Slot::Plain(Cell::Null) } else { Slot::Text(offset..offset + value.len()) };
            record.slots.push(slot);
            start += cell.len();
        }
        Ok(true)
    }
}

fn line_ends(bytes: &[u8]) -> u64 {
    bytes.iter().filter(|byte| **byte == b'\n').count() as u64
}
