//! A run's result as a message.

use jiff::tz::TimeZone;
use lantern_base::{moment, text};
use lantern_jobs::outline::Table;
use lantern_jobs::result::RunResult;

use crate::run::Run;

const MOST_TABLES: usize = 10;
const MOST_ROWS: usize = 5;

/// The few lines that `send` gives a phone.
pub fn lines(run: &Run, zone: &TimeZone) -> Vec<String> {
    let result = run.result.as_deref().and_then(RunResult::read);
    let sections = result.map(|result| result.outline(MOST_ROWS, zone)).unwrap_or_default();
    let tables = sections.into_iter().filter_map(|section| section.sent_as.zip(section.table));
    let mut lines = vec![run.reason.clone()];
    for (name, Table { columns, rows, more }) in tables.take(MOST_TABLES) {
        lines.extend(rows.iter().map(|row| format!("{name}: {}", named_cells(&columns, row))));
        lines.extend(rows.is_empty().then(|| format!("{name}: no rows")));
        lines.extend((more > 0).then(|| format!("{name}: and {more} more")));
    }
    lines.extend(run.as_of().map(|at| format!("As of {}", moment::local(at, zone))));
    lines.push(format!("Due {}, run {}", moment::local(run.scheduled_at, zone), run.id));
    lines
}

fn named_cells(columns: &[String], row: &[String]) -> String {
    let filled = columns.iter().zip(row).filter(|(_, cell)| !cell.is_empty());
    let cells: Vec<String> = filled.map(|(column, cell)| format!("{column} {}", text::excerpt(cell, 60))).collect();
    cells.join(", ")
}
