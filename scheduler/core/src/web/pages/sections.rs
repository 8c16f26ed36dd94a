//! The sections of an outline, as figures and tables.

use lantern_base::text::{counted, excerpt};
use lantern_jobs::outline::{Section, Table};
use maud::{Markup, html};

use crate::web::prose::linked;
use crate::web::widgets::fact;

const CELL_CHARS: usize = 500;
/// A longer cell is prose, and may wrap.
const SHORT_CELL_BYTES: usize = 32;

pub fn section(Section { title, facts, table, .. }: &Section) -> Markup {
    let (group, name) = title.split_once(' ').unwrap_or(("", title));
    html! {
        @if !facts.is_empty() || table.is_some() {
            div.part {
                h3 { span.sub { (group) } " " @if title.is_empty() { "figures" } @else if group.is_empty() { (name.replace('_', " ")) } @else { (name) } }
                div {
                    @if !facts.is_empty() {
                        dl.figures {
                            @for (name, value) in facts {
                                (fact(&name.replace('_', " "), linked(&excerpt(value, CELL_CHARS))))
                            }
                        }
                    }
                    @if let Some(table) = table { (rows(title, table)) }
                }
            }
        }
    }
}

fn rows(title: &str, Table { columns, rows, more }: &Table) -> Markup {
    let is_number = |cell: &String| cell.is_empty() || cell == "NULL" || cell.parse::<f64>().is_ok();
    let numeric: Vec<bool> =
        (0..columns.len()).map(|at| rows.iter().filter_map(|row| row.get(at)).all(is_number)).collect();
    // Such as the ids that a check found.
    let is_list =
        columns.len() == 1 && rows.len() > 1 && numeric == [true] && rows.iter().flatten().all(|cell| !cell.is_empty());
    html! {
        @if rows.is_empty() { p.note { "No rows." } } @else if is_list {
            dl.figures { (fact(&columns.concat(), html! { @for cell in rows.iter().flatten() { code.value { (excerpt(cell, CELL_CHARS)) } " " } })) }
        } @else {
            div.scroll tabindex="0" role="region" aria-label=(title) {
                table.data {
                    thead { tr { @for (column, numeric) in columns.iter().zip(&numeric) { th.number[*numeric] { (column) } } } }
                    tbody {
                        @for row in rows {
                            tr { @for (cell, numeric) in row.iter().zip(&numeric) { td.number[*numeric].prose[cell.len() > SHORT_CELL_BYTES] { (excerpt(cell, CELL_CHARS)) } } }
                        }
                    }
                }
            }
        }
        @if *more > 0 { p.note { "The JSON has " (counted(*more, "more row")) "." } }
    }
}
