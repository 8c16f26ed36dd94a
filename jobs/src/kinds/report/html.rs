//! A report as one HTML page that loads nothing and runs nothing.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::Report;
use super::chart::{self, Point};
use super::figures::Family;
use super::wording::{self, Table};
use crate::markdown::one_line;
use crate::stats::Interval;

/// A cell longer than this is prose, and may wrap.
const SHORT_CELL_CHARS: usize = 24;
/// On a phone, a table with more columns shows each row as a list.
const PHONE_COLUMNS: usize = 3;

pub fn page(report: &Report) -> Markup {
    let (headline, families) = wording::headline(report);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (report.job) ": " (wording::finding(report)) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    p.job { (report.job) }
                    h1 { (headline) }
                    @if let Some(families) = families { p { (families) } }
                    (facts([("Period", wording::period(report))].into_iter().chain(wording::sources(report))))
                    @for warning in wording::warnings(report) { p.warning { (warning) } }
                }
                main {
                    @for family in &report.families { (card(report, family)) }
                    @for section in &report.sections {
                        section { h2 { (one_line(&section.title)) } (table(&wording::section(section, usize::MAX))) }
                    }
                }
                footer {
                    "A chance is a case that was a repeat or clean. Ranges and bars are 95% Wilson intervals, and "
                    "each point is dated by the end of its period. Every row and its reason is in chances.csv."
                }
            }
        }
    }
}

fn card(report: &Report, family: &Family) -> Markup {
    let name = one_line(&family.family);
    let points = points(report, family);
    html! {
        section {
            h2 { (name) }
            div.family {
                div {
                    @if let Some((rate, interval)) = family.now.rate.zip(wording::interval(&family.now)) {
                        p.rate { strong { (wording::percent(rate)) } " " span { "95% interval " (interval) } }
                        p.count { (wording::count(&family.now)) }
                        @if let Some(reason) = &family.weak_reason { p.warning { b { "Marked weak: " } (reason) } }
                    } @else {
                        p.rate { strong.none { "no data" } " " span { "No chances in this period" } }
                    }
                    (facts(wording::details(family).into_iter()))
                }
                @if points.iter().any(|point| point.value.is_some()) {
                    (chart::svg(&format!("The rate of repeats of {name}, by period"), &points, &report.job_zone))
                }
            }
            @if let Some(cases) = wording::cases(report, family) {
                details { summary { "Cases and their reasons" } (table(&cases)) }
            }
        }
    }
}

fn points(report: &Report, family: &Family) -> Vec<Point> {
    let past = report.past.iter().rev().map(|past| (past.period, past.rate(&family.family)));
    let points = past.chain([(report.period, Some(family.now))]).map(|(period, rate)| {
        let date = period.until.to_zoned_datetime(report.job_zone.clone()).date();
        Point {
            at: period.until,
            value: rate.and_then(|rate| rate.rate),
            interval: rate.and_then(|rate| Some(Interval { low: rate.low?, high: rate.high? })),
            note: format!("To {date}: {}", wording::in_full(rate)),
        }
    });
    points.collect()
}

fn facts(facts: impl Iterator<Item = (&'static str, String)>) -> Markup {
    html! { dl { @for (name, text) in facts { div { dt { (name) } " " dd { (text) } } } } }
}

fn table(table: &Table) -> Markup {
    html! {
        @if !table.rows.is_empty() {
            div.scroll tabindex="0" {
                table.wide[table.columns.len() > PHONE_COLUMNS] {
                    thead { tr { @for (name, numeric) in table.columns.iter().zip(&table.numeric) { th.number[*numeric] { (name) } } } }
                    tbody {
                        @for row in &table.rows {
                            tr {
                                @for ((cell, numeric), name) in row.iter().zip(&table.numeric).zip(&table.columns) {
                                    td.number[*numeric].prose[cell.chars().count() > SHORT_CELL_CHARS] data-name=(name) { (cell) }
                                }
                            }
                        }
                    }
                }
            }
        }
        @if let Some(note) = &table.note { p.note { (note) } }
    }
}
