//! Finding a CSV file's delimiter, and its header below any title.

use std::cmp::Reverse;

use super::Columns;
use super::header::{fold, trim};

const DELIMITERS: [u8; 4] = *b",;\t|";
const LINES_SEARCHED: usize = 200;

#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub delimiter: u8,
    /// Where the header starts.
    pub offset: usize,
}

/// A line that is not blank, split at one of the delimiters.
struct Line {
    layout: Layout,
    cells: Vec<String>,
    before_gap: bool,
}

impl Line {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// The number of cells up to the last that holds something.
    fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    fn count_of(&self, names: &[&str]) -> usize {
        names.iter().filter(|name| self.cells.contains(&fold(name))).count()
    }

    fn could_be_names(&self) -> bool {
        self.cells.iter().all(|cell| !cell.starts_with(|c: char| c.is_ascii_digit()))
    }
}

/// `None` if the start of the file is blank.
pub fn find(start: &[u8], columns: Columns<'_>) -> Option<Layout> {
    let readings = DELIMITERS.map(|delimiter| split(start, delimiter));
    let named = readings.iter().flatten().filter(|line| line.count_of(columns.required) > 0).min_by_key(|line| {
        let matched = (line.count_of(columns.required), line.count_of(columns.optional), line.filled() > 1);
        (Reverse(matched), line.layout.offset, Reverse(line.filled()))
    });
    named.or_else(|| by_shape(&readings)).map(|line| line.layout)
}

pub fn reader<R: std::io::Read>(delimiter: u8, input: R) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(input)
}

/// A cell's value. The parser leaves the quotes on one that has a space between its delimiter and its quote.
pub fn value(cell: &str) -> &str {
    let trimmed = trim(cell);
    let quoted = cell.starts_with(' ').then(|| trimmed.strip_prefix('"')?.strip_suffix('"')).flatten();
    quoted.map_or(trimmed, trim)
}

/// A comment, a Markdown fence or Excel's `sep=;`.
pub fn is_remark(line: &[u8]) -> bool {
    [&b"# "[..], b"```", b"sep="].iter().any(|start| line.starts_with(start))
}

fn split(start: &[u8], delimiter: u8) -> Vec<Line> {
    let mut parser = reader(delimiter, start);
    let mut record = csv::ByteRecord::new();
    let mut lines: Vec<Line> = Vec::new();
    let mut offset = 0;
    while lines.len() < LINES_SEARCHED && parser.read_byte_record(&mut record).unwrap_or(false) {
        let blank_lines = start[offset..].iter().take_while(|byte| **byte == b'\n').count();
        let cells = record.iter().map(|cell| fold(value(&String::from_utf8_lossy(cell)))).collect();
        let line = Line { layout: Layout { delimiter, offset: offset + blank_lines }, cells, before_gap: false };
        if let Some(previous) = lines.last_mut() {
            previous.before_gap |= blank_lines > 0 || line.filled() == 0;
        }
        if line.filled() > 0 && !is_remark(&start[line.layout.offset..]) {
            lines.push(line);
        }
        offset = parser.position().byte() as usize;
    }
    lines
}

/// With no names to go by, the header is the first line that is as wide as the table.
fn by_shape(readings: &[Vec<Line>]) -> Option<&Line> {
    let consistency = |lines: &[Line]| {
        let width = median(lines, |line| line.cells.len());
        if width > 1 { (lines.iter().filter(|line| line.cells.len() == width).count(), width) } else { (0, 0) }
    };
    let lines = readings.iter().min_by_key(|lines| Reverse(consistency(lines)))?;
    let extent = median(lines, Line::extent);
    let most_filled = lines.iter().map(Line::filled).max()?;
    let least_filled = if consistency(lines).0 > 0 { most_filled.min(2) } else { 1 };
    let mut wide = lines.iter().filter(|line| line.extent() >= extent && line.filled() >= least_filled);
    let first = wide.next().or(lines.first())?;
    // A title as wide as the table shows itself by having several words, and a gap between it and the names.
    let is_title = first.before_gap && first.cells.iter().any(|cell| cell.matches('_').count() > 1);
    Some(wide.next().filter(|next| is_title && next.could_be_names() && !next.before_gap).unwrap_or(first))
}

fn median(lines: &[Line], measure: impl Fn(&Line) -> usize) -> usize {
    let mut measures: Vec<usize> = lines.iter().map(measure).collect();
    measures.sort_unstable();
    measures.get(measures.len() / 2).copied().unwrap_or(0)
}
