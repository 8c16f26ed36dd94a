//! A report as Markdown, which also reads well in a terminal.

use super::Report;
use super::wording::{self, Table};
use crate::markdown::{self, escape};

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
    let grid = (!table.rows.is_empty()).then(|| markdown::table(&table.columns, &table.rows, &table.numeric));
    [grid.unwrap_or_default(), table.note.clone().unwrap_or_default()]
}
