//! What the cells of a readout's rows mean.

use anyhow::{anyhow, bail, ensure};
use lantern_base::text::excerpt;

use crate::rows::{Cell, grouped_number};

/// Past this, sums of squares and cubes lose their meaning.
const LARGEST: f64 = 1e30;

/// What a row has in a metric's column.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mark {
    /// Yes is 1, and no is 0.
    Value(f64),
    Unscorable,
    /// The metric does not apply to the row.
    Inapplicable,
}

const YES: Mark = Mark::Value(1.0);
const NO: Mark = Mark::Value(0.0);
const WORDS: [(&[&str], Mark); 4] = [
    (&["1", "true", "yes", "t", "y"], YES),
    (&["0", "false", "no", "f", "n"], NO),
    // The last five are how R, pandas, Python and spreadsheets write a missing value.
    (&["", "unscorable", "na", "n/a", "nan", "null", "none"], Mark::Unscorable),
    (&["-", "–", "—", "−"], Mark::Inapplicable),
];

fn word(text: &str) -> Option<Mark> {
    WORDS.iter().find(|(words, _)| words.iter().any(|known| text.eq_ignore_ascii_case(known))).map(|(_, mark)| *mark)
}

pub fn yes_or_no(column: &str, cell: Cell<'_>) -> anyhow::Result<Mark> {
    let text = match cell {
        Cell::Bool(true) | Cell::Integer(1) => return Ok(YES),
        Cell::Bool(false) | Cell::Integer(0) => return Ok(NO),
        other => other.text(),
    };
    // A column with a blank in it is often saved as 1.0 and 0.0.
    let decimal = text
        .split_once(['.', ','])
        .filter(|(whole, zeros)| matches!(*whole, "0" | "1") && zeros.bytes().all(|digit| digit == b'0'));
    word(decimal.map_or(&*text, |(whole, _)| whole)).ok_or_else(|| {
        anyhow!(
            "`{column}` is {:?}; write 1/0, true/false or yes/no, or - if it does not apply, \
             or leave it blank if unscorable",
            excerpt(&text, 60)
        )
    })
}

/// Yes, no or any number. `delimiter` is that of the CSV file, if the cell is from one.
pub fn any_number(column: &str, cell: Cell<'_>, delimiter: Option<u8>) -> anyhow::Result<Mark> {
    let number = match cell {
        Cell::Null => return Ok(Mark::Unscorable),
        Cell::Bool(yes) => f64::from(yes),
        Cell::Integer(number) => number as f64,
        Cell::Real(number) => number,
        Cell::Text(text) => match word(text.trim()) {
            Some(mark) => return Ok(mark),
            None => parse(column, text.trim(), delimiter)?,
        },
    };
    ensure!(number.abs() <= LARGEST, "`{column}` is {number:e}; write a number below {LARGEST:e}");
    Ok(Mark::Value(number))
}

fn parse(column: &str, text: &str, delimiter: Option<u8>) -> anyhow::Result<f64> {
    if let Some(number) = text.parse().ok().or_else(|| grouped_number(text)) {
        return Ok(number);
    }
    let plain = text.replace('−', "-").replace(',', ".");
    let Ok(number) = plain.parse::<f64>() else {
        bail!("`{column}` is {:?}; write a plain number, such as 0.25", excerpt(text, 60));
    };
    // Semicolons stand between cells just where commas are decimal.
    let may_be_thousands = text.split_once(',').is_some_and(|(_, rest)| rest.len() == 3) && number.abs() >= 1.0;
    ensure!(
        !may_be_thousands || delimiter == Some(b';'),
        "`{column}` is {text:?}, which may be {plain} or {}; write one of those",
        text.replace(',', "")
    );
    Ok(number)
}

/// `None` if it is blank.
pub fn weight(cell: Cell<'_>, delimiter: Option<u8>) -> anyhow::Result<Option<f64>> {
    match any_number("weight", cell, delimiter)? {
        Mark::Value(weight) if weight == 0.0 || weight >= 1.0 / LARGEST => Ok(Some(weight)),
        Mark::Value(weight) => bail!("`weight` is {weight}; write how many cases the row stands for, from 0 up"),
        Mark::Unscorable | Mark::Inapplicable => Ok(None),
    }
}

/// An index into the two words.
pub fn choice(column: &str, [first, second]: [&str; 2], cell: Cell<'_>) -> anyhow::Result<usize> {
    let text = cell.text();
    let found = [first, second].iter().position(|known| text.eq_ignore_ascii_case(known));
    found.ok_or_else(|| anyhow!("unknown {column} {:?}; write {first} or {second}", excerpt(&text, 60)))
}

pub fn push_lower_case(into: &mut String, text: &str) {
    if text.is_ascii() {
        into.extend(text.chars().map(|c| c.to_ascii_lowercase()));
    } else {
        into.extend(text.chars().flat_map(char::to_lowercase));
    }
}
