//! Writing rows: JSON Lines to be read again, and CSV to be opened in a spreadsheet.

use std::fmt::Write as _;
use std::io::{BufWriter, Write};
use std::path::Path;

use lantern_base::durable;
use serde::Serializer;

use super::{Cell, Columns, Header, Row, Source};

const BUFFER_BYTES: usize = 256 << 10;

/// Reads like [`super::read`], and keeps the rows at `path` as JSON Lines, which read back as the same cells.
/// After an error there is no new file.
pub fn save(
    source: Source<'_>,
    columns: Columns<'_>,
    path: &Path,
    mut visit: impl FnMut(&Row<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<Header> {
    // A fault in the rows must not be reported as a failure to write the file.
    let mut fault = None;
    let saved = durable::write_with(path, durable::PRIVATE, |file| {
        let mut file = BufWriter::with_capacity(BUFFER_BYTES, file);
        let mut write_failed = false;
        let header = super::read(source, columns, |row| {
            visit(row)?;
            write_line(&mut file, row).inspect_err(|_| write_failed = true)
        });
        match header {
            Err(error) if !write_failed => {
                fault = Some(error);
                anyhow::bail!("the rows cannot be read")
            }
            header => Ok(file.flush()?).and(header),
        }
    });
    fault.map_or(saved, Err)
}

fn write_line(file: &mut impl Write, row: &Row<'_>) -> anyhow::Result<()> {
    serde_json::Serializer::new(&mut *file).collect_map(row.cells())?;
    Ok(file.write_all(b"\n")?)
}

/// CSV in which text stays text: what a spreadsheet would run as a formula gets an apostrophe in front.
pub struct CsvWriter<W: Write> {
    writer: csv::Writer<W>,
    record: csv::ByteRecord,
    field: String,
}

impl<W: Write> CsvWriter<W> {
    /// Writes the header, after the byte-order mark by which Excel knows UTF-8.
    pub fn new(mut output: W, names: impl IntoIterator<Item = impl AsRef<str>>) -> anyhow::Result<Self> {
        output.write_all("\u{feff}".as_bytes())?;
        // Text is always quoted, or a spreadsheet that splits at semicolons could find a formula inside it.
        let writer = csv::WriterBuilder::new()
            .quote_style(csv::QuoteStyle::NonNumeric)
            .buffer_capacity(BUFFER_BYTES)
            .from_writer(output);
        let mut this = Self { writer, record: csv::ByteRecord::new(), field: String::new() };
        let names: Vec<_> = names.into_iter().collect();
        this.write(names.iter().map(|name| Cell::Text(name.as_ref())))?;
        Ok(this)
    }

    /// Writes one row, which must have a cell for each name.
    pub fn write<'a>(&mut self, cells: impl IntoIterator<Item = Cell<'a>>) -> anyhow::Result<()> {
        self.record.clear();
        for cell in cells {
            self.field.clear();
            let field = match cell {
                Cell::Null => "",
                Cell::Text(text) if !is_formula(text) => text,
                Cell::Text(text) => {
                    self.field.extend(["'", text]);
                    &self.field
                }
                number => {
                    write!(self.field, "{number}")?;
                    &self.field
                }
            };
            self.record.push_field(field.as_bytes());
        }
        // The csv crate has a fast path for a whole record, and none for a field at a time.
        Ok(self.writer.write_byte_record(&self.record)?)
    }

    pub fn finish(self) -> anyhow::Result<W> {
        Ok(self.writer.into_inner().map_err(csv::IntoInnerError::into_error)?)
    }
}

fn is_formula(text: &str) -> bool {
    if text.as_bytes().first().is_some_and(u8::is_ascii_alphanumeric) {
        return false;
    }
    let is_negative_number = text.starts_with('-') && text.parse::<f64>().is_ok_and(f64::is_finite);
    let signs = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    text.starts_with(['\t', '\r', '\n']) || (text.trim_start().starts_with(signs) && !is_negative_number)
}
