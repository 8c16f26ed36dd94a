//! What a write-back or its undo did, in one line.

use lantern_jobs::kinds::writeback::label::{Labels, Tally};

use crate::writeback::engine::{Changes, Report, Undone};

const ROWS_NAMED: usize = 10;
pub const WAITING_FOR_READERS: &str = "nothing is written yet; waiting for a reader of the store to finish";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Live,
    DryRun,
    Shadow,
}

fn rows(count: u64) -> String {
    lantern_base::text::counted(count, "row")
}

pub fn of_changes(changes: &Changes) -> String {
    let tables: Vec<_> = changes.tables.iter().filter(|(_, count)| **count > 0).collect();
    let each: Vec<String> = tables.iter().map(|(table, count)| format!("{count} in {table}")).collect();
    match tables.as_slice() {
        [] => rows(0),
        [(table, count)] => format!("{} in {table}", rows(**count)),
        _ => format!("{} ({})", rows(changes.changed), each.join(", ")),
    }
}

pub fn of_run(mode: Mode, report: &Report) -> String {
    let verb = match mode {
        Mode::Live if report.proof.is_some() => "rehearsed, then changed",
        Mode::Live => "changed",
        Mode::DryRun => "rehearsal: would change",
        Mode::Shadow => "rehearsal, since a switch is on shadow: would change",
    };
    let mut parts = vec![format!("{verb} {}", of_changes(&report.changes))];
    if let Some(unmatched @ 1..) = report.unmatched_input {
        parts.push(format!("{} of the input matched no row", rows(unmatched)));
    }
    parts.extend(report.tally.iter().flat_map(of_tally));
    parts.join("; ")
}

fn of_tally(tally: &Tally) -> Vec<String> {
    let Labels { helped, hurt, mixed, none } = tally.labels;
    let keys = helped + hurt + mixed + none;
    let mut parts = vec![format!("of {keys} labelled, {helped} helped, {hurt} hurt, {mixed} mixed, {none} none")];
    let oddities = [
        (tally.kept.unwrap_or(0), "kept a label whose evidence is gone"),
        (tally.unknown_work, "with an unknown `work` value"),
        (tally.unknown_recurrences, "with `recurrences` that is not a number"),
        (tally.unmatched_keys, "not in the table"),
        (tally.null_keys, "without a key"),
        (tally.deferred, "left for the next run"),
    ];
    parts.extend(
        oddities.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{} {what}", rows(*count))),
    );
    if !tally.unused_columns.is_empty() {
        parts.push(format!("unused in `signals`: {}", tally.unused_columns.join(", ")));
    }
    parts
}

pub fn of_undo(undone: &Undone) -> String {
    let total = undone.restored + undone.already_restored + undone.left_alone;
    let mut text = format!("restored {} of {}", undone.restored, rows(total));
    if undone.already_restored > 0 {
        text += &format!("; {} had the old values already", undone.already_restored);
    }
    if undone.left_alone > 0 {
        let name = |row: &serde_json::Value| {
            let key = row["key"].as_object().into_iter().flatten().map(|(column, value)| format!("{column}={value}"));
            let text = |field: &str| row[field].as_str().unwrap_or_default().to_owned();
            format!("{} {} ({})", text("table"), key.collect::<Vec<_>>().join(" "), text("why"))
        };
        let named: Vec<String> = undone.left_alone_rows.iter().take(ROWS_NAMED).map(name).collect();
        let more = undone.left_alone - named.len() as u64;
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        text += &format!("; left {} alone: {}{more}", undone.left_alone, named.join(", "));
    }
    text
}
