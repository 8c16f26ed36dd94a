//! Aligned tables and sizes for a terminal.

use lantern_base::text;
use lantern_jobs::outline::{Section, Table};

/// A result's cells are cut to this, since a store's text can be of any length.
const WIDEST_CELL: usize = 60;

/// Columns two spaces apart, under a heading if it has any words.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let heading = heading.iter().any(|word| !word.is_empty()).then(|| heading.map(String::from).to_vec());
    align(heading.into_iter().chain(rows.into_iter().map(Vec::from)).collect(), "")
}

/// A name and its value on each line, for those that have a value.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    align(facts.into_iter().filter_map(|(name, value)| Some(vec![name.to_owned(), value?])).collect(), "")
}

pub fn align(mut rows: Vec<Vec<String>>, indent: &str) -> String {
    for cell in rows.iter_mut().flatten() {
        *cell = cell.replace(['\n', '\r', '\t'], " ");
    }
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width + 2 - cell.chars().count())));
        format!("{indent}{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn section(Section { title, facts, table, .. }: Section) -> String {
    let mut text = if title.is_empty() { "\nresult\n".to_owned() } else { format!("\n{title}\n") };
    text +=
        &align(facts.into_iter().map(|(key, value)| vec![key, text::excerpt(&value, 5 * WIDEST_CELL)]).collect(), "  ");
    match table {
        Some(Table { rows, .. }) if rows.is_empty() => text += "  no rows\n",
        Some(Table { columns, rows, more }) => {
            let cut = |row: Vec<String>| row.iter().map(|cell| text::excerpt(cell, WIDEST_CELL)).collect();
            text += &align(std::iter::once(columns).chain(rows).map(cut).collect(), "  ");
            if more > 0 {
                text += &format!("  and {more} more; --json has them\n");
            }
        }
        None => {}
    }
    text
}

pub fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}
