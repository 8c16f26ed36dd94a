//! A report for a phone: the finding first, then a short block a family.

use super::Report;
use super::figures::Family;
use super::sections::Section;
use super::wording;
use crate::markdown::one_line;
use crate::notice::{Block, Notice};

const SECTION_ROWS: usize = 50;

pub fn notice(report: &Report, data: serde_json::Value) -> Notice {
    let opening = Block { heading: None, lines: [vec![wording::period(report)], wording::warnings(report)].concat() };
    let sources = wording::sources(report).into_iter().map(|(name, text)| format!("{name}: {text}"));
    let mut blocks = vec![opening];
    blocks.extend(report.families.iter().map(family));
    blocks.extend(report.sections.iter().map(section));
    blocks.push(Block { heading: None, lines: sources.collect() });
    Notice { kind: "report".into(), title: format!("{}: {}", report.job, wording::finding(report)), blocks, data }
}

fn family(family: &Family) -> Block {
    let mut lines = Vec::new();
    if let Some(rate) = wording::rate(&family.now) {
        lines.push(rate);
        lines.extend(family.weak_reason.iter().map(|reason| format!("Marked weak: {reason}")));
    }
    lines.extend(wording::details(family).into_iter().map(|(name, text)| format!("{name}: {text}")));
    let heading = format!("{}: {}", one_line(&family.family), wording::count(&family.now));
    Block { heading: Some(heading), lines }
}

/// A phone has no room for a table. Two columns become `name: value`, and otherwise each cell is named.
fn section(section: &Section) -> Block {
    let table = wording::section(section, SECTION_ROWS);
    let line = |row: &Vec<String>| match (&row[..], &table.numeric[..]) {
        ([name, value], [false, _]) => format!("{name}: {value}"),
        _ => {
            table.columns.iter().zip(row).map(|(name, cell)| format!("{name}: {cell}")).collect::<Vec<_>>().join(" · ")
        }
    };
    let lines = table.rows.iter().map(line).chain(table.note.clone()).collect();
    Block { heading: Some(one_line(&section.title)), lines }
}
