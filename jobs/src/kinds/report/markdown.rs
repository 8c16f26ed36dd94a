//! A report as Markdown, which also reads well in a terminal.

use super::Report;
use super::wording::{self, Table};

/// Columns are padded to line up, unless a cell is wider than this.
const PADDED_CHARS: usize = 40;

pub fn text(report: &Report) -> String {
    let mut parts = vec![format!("# {}", escape(&format!("{}: {}", report.job, wording::finding(report))))];
    parts.push(list([("Period", wording::period(report))].into_iter().chain(wording::sources(report))));
    parts.extend(wording::warnings(report).iter().map(|warning| format!("> {}", escape(warning))));
    for family in &report.families {
        parts.push(format!("## {}: {}", escape(&family.family), wording::count(&family.now)));
        let mut facts = Vec::new();
        if let Some(rate) = wording::rate(&family.now) {
            facts.push(("Rate", rate));
            facts.extend(family.weak_reason.clone().map(|reason| ("**Marked weak**", reason)));
        }
        facts.extend(wording::details(family));
        parts.push(list(facts.into_iter()));
        parts.extend(wording::cases(report, family).iter().flat_map(table));
    }
    for section in &report.sections {
        parts.push(format!("## {}", escape(&section.title)));
        parts.extend(table(&wording::section(section, usize::MAX)));
    }
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n") + "\n"
}

fn list(items: impl Iterator<Item = (&'static str, String)>) -> String {
    items.map(|(name, text)| format!("- {name}: {}", escape(&text))).collect::<Vec<_>>().join("\n")
}

/// The table and its note.
fn table(table: &Table) -> [String; 2] {
    let rows = std::iter::once(&table.columns).chain(&table.rows);
    let rows: Vec<Vec<String>> = rows.map(|row| row.iter().map(|cell| escape(cell)).collect()).collect();
    let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let columns: Vec<(usize, bool)> = table
        .numeric
        .iter()
        .enumerate()
        .map(|(column, numeric)| (widest(column).clamp(3, PADDED_CHARS), *numeric))
        .collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&columns).map(|(cell, &(width, numeric))| match numeric {
            true => format!("{cell:>width$}"),
            false => format!("{cell:width$}"),
        });
        format!("| {} |", cells.collect::<Vec<_>>().join(" | "))
    };
    let rule =
        columns.iter().map(|(width, numeric)| "-".repeat(width - 1) + if *numeric { ":" } else { "-" }).collect();
    let lines: Vec<String> = [&rows[0], &rule].into_iter().chain(&rows[1..]).map(line).collect();
    [if table.rows.is_empty() { String::new() } else { lines.join("\n") }, table.note.clone().unwrap_or_default()]
}

/// Such text never starts a line, so only what has a meaning inside one is escaped.
fn escape(text: &str) -> String {
    let characters: Vec<char> = wording::one_line(text).chars().collect();
    let is_letter = |at: usize| characters.get(at).is_some_and(|c| c.is_alphanumeric());
    let mut escaped = String::new();
    for (at, character) in characters.iter().enumerate() {
        match character {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            '_' if is_letter(at.wrapping_sub(1)) && is_letter(at + 1) => escaped.push('_'),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '#' | '~' | '$' => escaped.extend(['\\', *character]),
            other => escaped.push(*other),
        }
    }
    escaped
}
